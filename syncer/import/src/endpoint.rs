//! Where a reader or writer connects, and as whom.

use std::sync::LazyLock;

use redoflow_core::db::Product;
use redoflow_core::db::Role;
use redoflow_core::{Result, bail};
use redoflow_crds::{Doris, Endpoint, Iceberg, SecretRef};
use regex::Regex;

use super::log::{Log, Server};
use super::options::Options;
use super::{Imported, variables};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Plugin {
    Jdbc,
    Log(Log),
    /// With its URL scheme.
    StreamLoad(&'static str),
    Hdfs,
}

impl Plugin {
    /// `name` is such as `oraclereader`, `mysqlwriter` or `doris-x`.
    pub fn named(name: &str, role: Role) -> Result<Plugin> {
        let lower = name.to_lowercase();
        let suffixes = ["reader", "source", "writer", "sink", "-x"];
        match (
            suffixes
                .iter()
                .find_map(|suffix| lower.strip_suffix(suffix))
                .unwrap_or(&lower),
            role,
        ) {
            ("oracle" | "mysql" | "mariadb" | "postgresql" | "rdbms" | "jdbc", _) => {
                Ok(Plugin::Jdbc)
            }
            ("oraclelogminer", Role::Source) => Ok(Plugin::Log(Log::Redo)),
            ("binlog", Role::Source) => Ok(Plugin::Log(Log::Binlog)),
            ("pgwal", Role::Source) => Ok(Plugin::Log(Log::PgWal)),
            ("mysql-cdc", Role::Source) => Ok(Plugin::Log(Log::FlinkCdc(Server::MySql))),
            ("postgres-cdc", Role::Source) => Ok(Plugin::Log(Log::FlinkCdc(Server::Postgres))),
            ("oracle-cdc", Role::Source) => Ok(Plugin::Log(Log::FlinkCdc(Server::Oracle))),
            ("doris" | "dorisbatch", Role::Target) => Ok(Plugin::StreamLoad("doris")),
            ("starrocks", Role::Target) => Ok(Plugin::StreamLoad("starrocks")),
            // Flink's connectors have no such suffix.
            ("hdfs", Role::Target) if lower == "hdfswriter" => Ok(Plugin::Hdfs),
            (_, Role::Source) => {
                bail!(
                    InvalidSpec,
                    "{name} is not supported; redoflow reads Oracle, PostgreSQL and MySQL"
                )
            }
            (_, Role::Target) => bail!(
                InvalidSpec,
                "{name} is not supported; redoflow writes Oracle, PostgreSQL, MySQL, Doris, StarRocks and Iceberg"
            ),
        }
    }
}

/// A Secret that the user must create.
#[derive(serde::Serialize)]
pub struct Login {
    pub secret: String,
    pub username: Option<String>,
    /// The Secret must hold the URL too, with values for the variables in this one.
    pub url: Option<String>,
    /// The keys that it has in place of a user name and password.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub keys: &'static [&'static str],
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Place {
    pub endpoint: Endpoint,
    user: Option<String>,
}

/// `jdbc:oracle:thin:user/password@`, `//user:password@`, and a parameter that holds a password.
static ORACLE_LOGIN: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)^(jdbc:oracle:\w+:)([^@/]+)/.*@"));
static URL_LOGIN: LazyLock<Regex> = LazyLock::new(|| regex(r"^([^/@]*//)([^/:@]+):[^?]*@"));
static PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?i)([?&;])[\w.]*(password|pwd)\w*=[^&]*&?"));
static HOSTS: LazyLock<Regex> = LazyLock::new(|| regex(r"^([^/]*//)([^/?]+)/?([^?]*)(.*)$"));

pub(super) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

/// `host:port`, as a URL has it.
pub(super) fn address(host: &str, port: u16) -> String {
    if host.parse::<std::net::Ipv6Addr>().is_ok() {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// Only the scheme is named, since the rest of an unknown URL may hold a password anywhere.
fn require_supported(url: &str) -> Result<()> {
    static SCHEME: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)^(jdbc:)?[\w.+-]+:"));
    match SCHEME.find(url) {
        Some(_) if Product::at(url).is_some() => Ok(()),
        None if !variables::names(url).is_empty() => Ok(()),
        Some(scheme)
            if scheme.as_str().eq_ignore_ascii_case("jdbc:")
                && !variables::names(url).is_empty() =>
        {
            Ok(())
        }
        scheme => bail!(
            InvalidSpec,
            "a jdbcUrl {} is not supported; redoflow connects to jdbc:oracle:, jdbc:postgresql:, jdbc:mysql: \
             and jdbc:mariadb:",
            scheme.map_or("without a scheme".into(), |scheme| format!(
                "that begins with {}",
                scheme.as_str()
            ))
        ),
    }
}

/// The HTTP addresses of a Doris or StarRocks cluster's front ends. A back end would take loads,
/// but no statements.
pub(super) fn load_urls(options: &mut Options, notes: &mut Vec<String>) -> Result<Vec<String>> {
    const BACK_END_PORT: &str = ":8040";
    let mut addresses = |keys: &[&str]| -> Result<Vec<String>> {
        let listed = keys
            .iter()
            .map(|key| options.texts(key))
            .collect::<Result<Vec<_>>>()?
            .concat()
            .join(",");
        Ok(listed
            .split([',', ';'])
            .map(str::trim)
            .filter(|url| !url.is_empty())
            .map(str::to_owned)
            .collect())
    };
    let mut front_ends = addresses(&["feLoadUrl", "feNodes", "fenodes", "fe-nodes"])?;
    let mut back_ends = addresses(&["beLoadUrl", "beNodes", "benodes"])?;
    let names_front_ends = !front_ends.is_empty();
    for url in addresses(&["loadUrl", "load-url"])? {
        let is_back_end = names_front_ends || url.trim_end_matches('/').ends_with(BACK_END_PORT);
        if is_back_end {
            back_ends.push(url)
        } else {
            front_ends.push(url)
        }
    }
    back_ends.retain(|url| !front_ends.contains(url));
    if !back_ends.is_empty() {
        notes.push(format!(
            "not carried over: the load address {}; a front end passes each load on to a back end",
            back_ends.join(", ")
        ));
    }
    Ok(front_ends)
}

impl Place {
    pub fn of_user(user: Option<String>) -> Place {
        Place {
            user,
            ..Place::default()
        }
    }

    /// Takes the user, the password and the session's statements.
    pub fn login(options: &mut Options) -> Result<Place> {
        options.take("password");
        let session_sql = options.texts("session")?;
        Ok(Place {
            user: options.text("username")?,
            endpoint: Endpoint {
                session_sql,
                ..Endpoint::default()
            },
        })
    }

    /// `urls` are alternatives for one database, in the order to try them.
    pub fn at(&self, urls: &[String], notes: &mut Vec<String>) -> Result<Place> {
        let mut place = self.clone();
        for url in urls.iter() {
            require_supported(url.trim())?;
        }
        let urls: Vec<String> = urls
            .iter()
            .map(|url| place.without_login(url.trim()))
            .collect();
        let Some((url, others)) = urls.split_first() else {
            bail!(InvalidSpec, "a jdbcUrl is missing")
        };
        let mut merged = url.clone();
        for other in others {
            match (HOSTS.captures(&merged), HOSTS.captures(other)) {
                (Some(one), Some(two))
                    if [1, 3, 4].into_iter().all(|part| one[part] == two[part]) =>
                {
                    merged = format!("{}{},{}/{}{}", &one[1], &one[2], &two[2], &one[3], &one[4]);
                }
                _ => notes.push(format!("not carried over: the alternative jdbcUrl {other}")),
            }
        }
        place.endpoint.url = Some(merged);
        Ok(place)
    }

    /// The database in its URL.
    pub fn database(&self) -> Option<String> {
        let parts = HOSTS.captures(self.endpoint.url.as_ref()?)?;
        Some(parts[3].to_owned()).filter(|name| !name.is_empty())
    }

    /// Puts `address` in place of its URL's hosts, and gives those.
    pub fn move_to(&mut self, address: &str) -> Option<String> {
        let url = self.endpoint.url.clone()?;
        let parts = HOSTS.captures(&url)?;
        let moved = format!("{}{address}/{}{}", &parts[1], &parts[3], &parts[4]);
        self.endpoint.url = Some(self.without_login(&moved));
        Some(parts[2].to_owned())
    }

    fn without_login(&mut self, url: &str) -> String {
        let mut url = PASSWORD.replace_all(url, "$1").into_owned();
        // The separator before a second such parameter went with the first.
        while PASSWORD.is_match(&url) {
            url = PASSWORD.replace_all(&url, "$1").into_owned();
        }
        for (pattern, rest) in [(&ORACLE_LOGIN, "${1}@"), (&URL_LOGIN, "$1")] {
            if let Some(found) = pattern.captures(&url) {
                self.user.get_or_insert_with(|| found[2].to_owned());
                url = pattern.replace(&url, rest).into_owned();
            }
        }
        url.trim_end_matches(['?', '&', ';']).to_owned()
    }

    /// Turns a JDBC URL of Doris or StarRocks, if there is one, into the address that loads go to.
    pub fn for_stream_load(
        mut self,
        scheme: &str,
        load_urls: &[String],
        database: Option<String>,
        notes: &mut Vec<String>,
    ) -> Result<Place> {
        let jdbc = self.endpoint.url.take().unwrap_or_default();
        let jdbc = HOSTS.captures(&jdbc);
        let query_hosts: Vec<&str> = jdbc.iter().flat_map(|parts| parts[2].split(',')).collect();
        let name = |host: &str| {
            host.rsplit_once(':')
                .map_or(host, |(name, _)| name)
                .to_owned()
        };
        let mut hosts: Vec<String> = load_urls
            .iter()
            .map(|host| {
                host.trim_start_matches("http://")
                    .trim_end_matches('/')
                    .into()
            })
            .collect();
        if hosts.is_empty() {
            hosts = query_hosts
                .iter()
                .map(|host| format!("{}:8030", name(host)))
                .collect();
            notes.push(
                "the job names no HTTP port of a front end, so the target's url has the usual 8030"
                    .into(),
            );
        } else if !query_hosts
            .iter()
            .all(|host| hosts.iter().any(|load| name(load) == name(host)))
        {
            notes.push(
                "not carried over: the target's jdbcUrl host; statements go to the hosts that loads go to".into(),
            );
        }
        let in_url = jdbc
            .as_ref()
            .map(|parts| parts[3].to_owned())
            .filter(|name| !name.is_empty());
        let (Some(database), false) = (database.or(in_url), hosts.is_empty()) else {
            bail!(
                InvalidSpec,
                "the target names no front end or no database; give it a jdbcUrl with both"
            );
        };
        let port = query_hosts
            .first()
            .and_then(|host| host.rsplit_once(':')?.1.parse().ok());
        self.endpoint.doris = port.map(|port| Doris {
            query_port: Some(port),
            ..Doris::default()
        });
        self.endpoint.url = Some(format!("{scheme}://{}/{database}", hosts.join(",")));
        Ok(self)
    }

    pub fn into_endpoint(mut self, secret: &str, imported: &mut Imported) -> Endpoint {
        if self.endpoint.kafka.is_some() {
            return self.endpoint;
        }
        let url = self
            .endpoint
            .url
            .take_if(|url| !variables::names(url).is_empty());
        if let Some(url) = &url {
            imported.notes.push(format!(
                "{url} has variables; put it, with their values, in the Secret {secret} as url"
            ));
        }
        let url_key = url.as_ref().map(|_| "url".to_owned());
        imported.logins.push(Login {
            secret: secret.to_owned(),
            username: self.user,
            keys: match self.endpoint.iceberg {
                Some(_) => &Iceberg::S3_KEYS[..2],
                None => &[],
            },
            url,
        });
        Endpoint {
            secret_ref: Some(SecretRef {
                name: secret.into(),
                url_key,
                ..SecretRef::default()
            }),
            ..self.endpoint
        }
    }
}

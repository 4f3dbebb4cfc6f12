//! A catalog that speaks Iceberg's REST protocol.

use std::cell::RefCell;

use bytes::Bytes;
use redoflow_core::db::tls::Pem;
use redoflow_core::db::{Settings, TableName};
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::Iceberg;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use tokio::runtime::Handle;
use url::Url;

use super::{Catalog, NewTable, Table};
use crate::format::metadata::{MAIN, Metadata, Update};
use crate::http;

pub struct Rest {
    client: reqwest::Client,
    runtime: Handle,
    settings: Settings,
    options: Iceberg,
    /// It ends in `/v1`.
    root: Url,
    prefix: String,
    token: RefCell<Option<String>>,
}

struct Reply {
    status: StatusCode,
    body: Bytes,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    #[serde(default)]
    metadata_location: String,
    metadata: Metadata,
}

impl Rest {
    pub fn open(
        settings: &Settings,
        options: &Iceberg,
        authority: &str,
        warehouse: &str,
        runtime: Handle,
    ) -> Result<Rest> {
        let scheme = if settings.endpoint.tls.is_some() {
            "https"
        } else {
            "http"
        };
        let path = options.catalog_path.as_deref().unwrap_or_default();
        let root = format!("{scheme}://{authority}{}/v1", path.trim_end_matches('/'));
        let mut rest = Rest {
            client: http::client(&root, &Pem::read(settings)?)?,
            root: Url::parse(&root).map_err(|cause| error!(InvalidSpec, "{root}: {cause}"))?,
            runtime,
            settings: settings.clone(),
            options: options.clone(),
            prefix: String::new(),
            token: RefCell::default(),
        };
        rest.log_in()?;
        let query = Vec::from_iter((!warehouse.is_empty()).then_some(("warehouse", warehouse)));
        let config: Json = rest
            .send(rest.client.get(rest.url(&["config"])).query(&query))?
            .json()?;
        let given = ["overrides", "defaults"]
            .iter()
            .find_map(|it| config[it]["prefix"].as_str());
        rest.prefix = options
            .prefix
            .as_deref()
            .or(given)
            .unwrap_or_default()
            .into();
        Ok(rest)
    }

    /// With the Secret's token, or with its user name and password as an OAuth 2 client's.
    fn log_in(&self) -> Result<()> {
        let (Some(secret), Some(reference)) =
            (&self.settings.secret, &self.settings.endpoint.secret_ref)
        else {
            return Ok(());
        };
        let mut token = secret.text(Iceberg::TOKEN_KEY)?;
        if token.is_none() && secret.get(reference.username_key())?.is_some() {
            token = Some(self.fetch_token()?);
        }
        self.token.replace(token.map(|token| token.trim().into()));
        Ok(())
    }

    fn fetch_token(&self) -> Result<String> {
        let login = self.settings.login(None)?;
        let form = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", &login.user)
            .append_pair("client_secret", &login.password)
            .append_pair(
                "scope",
                self.options.oauth_scope.as_deref().unwrap_or("catalog"),
            )
            .finish();
        let request = self.client.post(format!("{}/oauth/tokens", self.root));
        let reply = self.exchange(
            request
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form),
        )?;
        if reply.status.is_client_error() {
            bail!(
                AuthenticationFailed,
                "the catalog gives no token for the Secret's user name and password ({}); correct them, or \
                 iceberg.oauthScope",
                reply.status
            );
        }
        let token = reply.json::<Json>()?["access_token"]
            .as_str()
            .map(String::from);
        token.ok_or_else(|| {
            error!(
                AuthenticationFailed,
                "the catalog's answer has no access_token"
            )
        })
    }

    /// The prefix is a piece of a URL already.
    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.root.clone();
        url.set_path(&format!("{}/{}", self.root.path(), self.prefix));
        let path = url.path_segments_mut();
        path.expect("it is an HTTP URL")
            .pop_if_empty()
            .extend(segments);
        url
    }

    fn table_url(&self, name: &TableName) -> Url {
        self.url(&["namespaces", &name.schema, "tables", &name.name])
    }

    /// Logs in once more if the token has run out.
    fn send(&self, request: RequestBuilder) -> Result<Reply> {
        let attempt = || {
            let request = request.try_clone().expect("its body is in memory");
            self.exchange(match &*self.token.borrow() {
                Some(token) => request.bearer_auth(token),
                None => request,
            })
        };
        let reply = attempt()?;
        if !is_unauthenticated(reply.status) {
            return Ok(reply);
        }
        self.log_in()?;
        attempt()
    }

    fn exchange(&self, request: RequestBuilder) -> Result<Reply> {
        let exchange = async {
            let response = request.send().await?;
            Ok(Reply {
                status: response.status(),
                body: response.bytes().await?,
            })
        };
        self.runtime
            .block_on(exchange)
            .map_err(|cause: reqwest::Error| {
                http::unreachable(&format!("the catalog at {}", self.root.authority()), &cause)
            })
    }
}

impl Catalog for Rest {
    fn namespaces(&self) -> Result<Vec<String>> {
        let reply: Json = self
            .send(self.client.get(self.url(&["namespaces"])))?
            .json()?;
        Ok(texts(&reply["namespaces"], |levels| &levels[0]))
    }

    fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let reply = self.send(
            self.client
                .get(self.url(&["namespaces", namespace, "tables"])),
        )?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(Vec::new());
        }
        Ok(texts(&reply.json::<Json>()?["identifiers"], |table| {
            &table["name"]
        }))
    }

    fn load(&self, name: &TableName) -> Result<Option<Table>> {
        let reply = self.send(self.client.get(self.table_url(name)))?;
        match reply.status {
            StatusCode::NOT_FOUND => Ok(None),
            _ => reply.table(name).map(Some),
        }
    }

    fn create(&self, name: &TableName, table: NewTable) -> Result<()> {
        let post = |segments: &[&str], body: Json| {
            let reply = self.send(self.client.post(self.url(segments)).json(&body))?;
            match reply.status {
                StatusCode::CONFLICT => Ok(()),
                _ => reply.json::<Json>().map(drop),
            }
        };
        if !self.namespaces()?.contains(&name.schema) {
            post(
                &["namespaces"],
                json!({"namespace": [name.schema], "properties": {}}),
            )?;
        }
        let mut properties = table.properties;
        properties.insert("format-version".into(), "2".into());
        let body = json!({
            "name": name.name,
            "schema": table.schema,
            "partition-spec": table.spec,
            "properties": properties,
        });
        post(&["namespaces", &name.schema, "tables"], body)
    }

    fn commit(&self, base: &Table, updates: Vec<Update>) -> Result<Option<Table>> {
        let metadata = &base.metadata;
        let main = metadata.current_snapshot().map(|it| it.snapshot_id);
        let body = json!({
            "identifier": {"namespace": [base.name.schema], "name": base.name.name},
            "requirements": [
                {"type": "assert-table-uuid", "uuid": metadata.table_uuid},
                {"type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": main},
                {"type": "assert-current-schema-id", "current-schema-id": metadata.current_schema_id},
            ],
            "updates": updates,
        });
        let reply = self.send(self.client.post(self.table_url(&base.name)).json(&body))?;
        match reply.status {
            StatusCode::CONFLICT | StatusCode::NOT_FOUND => Ok(None),
            _ => reply.table(&base.name).map(Some),
        }
    }
}

impl Reply {
    fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status.is_success() {
            return Err(self.refusal());
        }
        serde_json::from_slice(&self.body).map_err(|cause| {
            error!(
                Unsupported,
                "the answer is not that of an Iceberg REST catalog: {cause}"
            )
        })
    }

    fn table(&self, name: &TableName) -> Result<Table> {
        let loaded: Loaded = self.json()?;
        Table::new(name, loaded.metadata_location, loaded.metadata)
    }

    fn refusal(&self) -> Error {
        let body: Json = serde_json::from_slice(&self.body).unwrap_or_default();
        let said = match body["error"]["message"].as_str() {
            Some(message) => format!("the catalog answers {} ({message})", self.status),
            None => format!("the catalog answers {}", self.status),
        };
        match self.status {
            status if is_unauthenticated(status) => error!(
                AuthenticationFailed,
                "{said}; give the Secret of secretRef a valid token, or a username and password"
            ),
            StatusCode::FORBIDDEN => error!(PermissionDenied, "{said}"),
            StatusCode::NOT_FOUND => error!(
                DatabaseNotFound,
                "{said}; check the warehouse in the URL, iceberg.prefix and iceberg.catalogPath"
            ),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => {
                error!(DatabaseBusy, "{said}")
            }
            status if status.is_server_error() => error!(DatabaseBusy, "{said}"),
            _ => error!(Unsupported, "{said}"),
        }
    }
}

/// The protocol has 419 for a token that has run out.
fn is_unauthenticated(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 419)
}

fn texts(list: &Json, part: impl Fn(&Json) -> &Json) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    items
        .filter_map(|item| part(item).as_str().map(String::from))
        .collect()
}

//! Chunjun's binlog source, in JSON and in SQL.

use redoflow_core::{Result, bail};
use redoflow_crds::StartFrom;

use super::patterns::Regex;
use super::{Followed, Tables, any_position, no_such_start, operations, start_from, zone_note};
use crate::endpoint::{Place, address};
use crate::options::Options;

pub(super) fn read(
    options: &mut Options,
    login: &Place,
    notes: &mut Vec<String>,
) -> Result<Followed> {
    let mut place = login.at(&options.any_texts(&["jdbcUrl", "url"])?, notes)?;
    // Chunjun reads the log from `host`, and uses the URL only for its checks.
    if let Some(host) = options.text("host")? {
        let address = address(&host, options.number("port")?.unwrap_or(3306));
        let former = place.move_to(&address);
        if former.is_none_or(|former| former != address && format!("{former}:3306") != address) {
            notes.push(
                "the source's URL does not name its host and port, which the log is read from; see that source.url does"
                    .into(),
            );
        }
    }
    let mut start = options.child("start");
    for options in [&mut start, &mut *options] {
        let keys = ["journal-name", "journalName", "position", "timestamp"];
        if let Some(path) = any_position(options, &keys)? {
            return Err(no_such_start(
                &path,
                "a binlog file, offset or time",
                ", or to Gtid, with the set that is already applied in start.gtid",
            ));
        }
    }
    start.finish(notes);
    if options
        .text("ddlSkip")?
        .is_some_and(|it| it.eq_ignore_ascii_case("false"))
    {
        notes.push(
            "not carried over: ddlSkip false; redoflow runs none of the source's DDL, but follows column changes \
             by its own rules, and TRUNCATE if you add Truncate to operations"
                .into(),
        );
    }
    notes.push(zone_note("MySQL TIMESTAMP", None));
    Ok(Followed {
        tables: tables(options, place.database())?,
        place,
        operations: operations(options)?,
        start: start_from(StartFrom::Now),
    })
}

/// `table` wins over `filter`, and with neither it is all of the URL's database.
fn tables(options: &mut Options, database: Option<String>) -> Result<Vec<Tables>> {
    let mut key = "table";
    let mut listed = options.texts(key)?.join(",");
    if listed.is_empty() {
        key = "filter";
        listed = options.texts(key)?.join(",");
    }
    let in_database = |name: &str| match &database {
        Some(database) => Ok(format!(r"{database}\.{name}")),
        None => bail!(
            InvalidSpec,
            "the source's URL names no database; write {} as DATABASE.TABLE",
            options.path("table")
        ),
    };
    if listed.is_empty() {
        listed = in_database(".*")?;
    }
    let mut all = Vec::new();
    for item in listed.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        let is_bare = key == "table" && !item.contains('.');
        let whole = if is_bare {
            in_database(item)?
        } else {
            item.to_owned()
        };
        all.extend(Regex::new(options.path(key), &whole).tables()?);
    }
    Ok(all)
}

//! `iceberg:PATH` and `iceberg://host:port/warehouse`.

use std::path::PathBuf;

use redoflow_core::{Result, error};
use url::Url;

const USUAL_PORT: u16 = 8181;

pub enum Address {
    /// It is absolute.
    Folder(PathBuf),
    Rest {
        host: String,
        port: u16,
        warehouse: String,
    },
}

impl Address {
    pub fn parse(url: &str) -> Result<Address> {
        let rest = url.split_once(':').map_or("", |(_, rest)| rest);
        let address = match rest.starts_with("//") {
            true => Address::of_catalog(url),
            false => std::path::absolute(rest).ok().map(Address::Folder),
        };
        address.ok_or_else(|| {
            error!(
                InvalidSpec,
                "spec.target.url: write iceberg://HOST:PORT/WAREHOUSE for a REST catalog, or iceberg:PATH for a folder; \
                 all other settings go under `iceberg`"
            )
        })
    }

    fn of_catalog(url: &str) -> Option<Address> {
        let url = Url::parse(url).ok()?;
        let warehouse = url.path().trim_matches('/');
        let warehouse = percent_encoding::percent_decode_str(warehouse)
            .decode_utf8()
            .ok()?;
        (url.query().is_none() && url.username().is_empty()).then_some(Address::Rest {
            host: url.host_str().filter(|host| !host.is_empty())?.into(),
            port: url.port().unwrap_or(USUAL_PORT),
            warehouse: warehouse.into(),
        })
    }
}

//! The one table from a URL to its connector.

use std::sync::Arc;

use futures::future::BoxFuture;
use redoflow_core::Result;
use redoflow_core::db::{Database, Product, Role, Settings};

pub fn open(settings: Settings) -> BoxFuture<'static, Result<Arc<dyn Database>>> {
    Box::pin(async move {
        match Product::of(&settings)? {
            Product::Doris => redoflow_doris::open(settings, redoflow_doris::Flavor::Doris).await,
            Product::Iceberg => redoflow_iceberg::open(settings),
            Product::Jsonl => redoflow_jsonl::open(&settings),
            Product::Kafka => redoflow_kafka::open(settings).await,
            Product::MySql => open_mysql(settings).await,
            Product::Oracle => redoflow_oracle::open(settings),
            Product::Postgres => redoflow_postgres::open(settings),
            Product::Sqlite => redoflow_sqlite::open(settings),
            Product::StarRocks => {
                redoflow_doris::open(settings, redoflow_doris::Flavor::StarRocks).await
            }
        }
    })
}

/// A target with a `mysql://` URL may be the MySQL port of Doris or StarRocks, which only the
/// server can say.
async fn open_mysql(settings: Settings) -> Result<Arc<dyn Database>> {
    if settings.role == Role::Source {
        return redoflow_mysql::open_source(settings);
    }
    let mut client = redoflow_mysql::log_in(&settings).await?;
    match redoflow_doris::flavor(&mut client).await? {
        Some(flavor) => redoflow_doris::open(settings, flavor).await,
        None => redoflow_mysql::open_target(settings, &mut client).await,
    }
}

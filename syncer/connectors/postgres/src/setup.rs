//! The settings under which our statements run.

use redoflow_core::Result;
use redoflow_core::db::{Role, Settings};
use tokio_postgres::Client;

use super::dialect::string;
use crate::errors::classify;

/// Where the server has them, and the URL's `options` do not say otherwise. `sessionSql` may change
/// them too.
///
/// With `row_security` off a policy makes a query fail, where it would hide rows. The timeouts that
/// are meant for applications would end a long scan or the session that holds its snapshot. The
/// keep-alives and the check end the transaction of a pod that has vanished, and with it its locks.
/// We keep several connections busy, beside which parallel workers only add to the cost of a small
/// table's index.
fn defaults(lock_patience: u32) -> String {
    format!("
    SELECT set_config(name, wanted, false)
    FROM (VALUES ('row_security', 'off'), ('jit', 'off'), ('work_mem', '16MB'), ('lock_timeout', '{lock_patience}s'),
                 ('statement_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
                 ('idle_in_transaction_session_timeout', '0'), ('tcp_keepalives_idle', '30'),
                 ('tcp_keepalives_interval', '10'), ('min_parallel_table_scan_size', '64MB'),
                 ('client_connection_check_interval', CASE WHEN version() ~ 'linux' THEN '2s' ELSE '0' END)
         ) ours (name, wanted)
    JOIN pg_settings USING (name)
    WHERE source <> 'client'")
}

/// What exactness and durability rest on, whatever `sessionSql` did.
const FIXED: &str = "
    SET client_encoding = UTF8; SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3;
    SET bytea_output = hex; SET array_nulls = on; SET xmloption = content; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Setup {
    role: Role,
    defaults: String,
    pub session_sql: Vec<String>,
}

impl Setup {
    pub fn new(settings: &Settings, search_path: Option<&str>) -> Setup {
        let mut defaults = defaults(settings.lock_patience());
        if let Some(path) = search_path {
            defaults += &format!(
                "; SELECT set_config('search_path', {}, false)",
                string(path)
            );
        }
        Setup {
            role: settings.role,
            defaults,
            session_sql: settings.endpoint.session_sql.clone(),
        }
    }

    pub async fn apply(&self, client: &Client) -> Result<()> {
        let defaults = async { client.batch_execute(&self.defaults).await.map_err(classify) };
        let the_rest = async {
            for (index, sql) in self.session_sql.iter().enumerate() {
                let place = format!("spec.{}.sessionSql[{index}]", self.role);
                client
                    .batch_execute(sql)
                    .await
                    .map_err(|cause| classify(cause).at(place))?;
            }
            client.batch_execute(FIXED).await.map_err(classify)
        };
        tokio::try_join!(biased; defaults, the_rest)?;
        Ok(())
    }
}

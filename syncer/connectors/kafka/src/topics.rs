//! The names of topics and transactional ids.

use redoflow_core::db::TableName;
use redoflow_core::{Result, bail};

const LONGEST_NAME: usize = 249;

/// As Debezium does, it puts `_` for each character that Kafka does not allow.
fn join<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let name = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(".");
    let allowed = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() || b".-".contains(&byte) => char::from(byte),
        _ => '_',
    };
    name.encode_utf16().map(allowed).collect()
}

pub fn of_table(prefix: &str, table: &TableName) -> Result<String> {
    let topic = join([prefix, &table.schema, &table.name]);
    if topic.len() > LONGEST_NAME {
        bail!(
            LimitExceeded,
            "the topic {topic} has more than {LONGEST_NAME} characters; choose a shorter `target` or `topicPrefix`"
        );
    }
    Ok(topic)
}

/// For what is no table's event. It does not begin with the prefix, to which consumers subscribe.
pub fn own(name: &str, prefix: &str) -> String {
    join([name, prefix])
}

/// What one resource has in the cluster.
#[derive(Clone, PartialEq)]
pub struct Names(String);

impl Names {
    /// `resource` is `KIND/NAMESPACE/NAME`.
    pub fn new(prefix: &str, resource: &str) -> Names {
        Names(join([prefix].into_iter().chain(resource.split('/'))))
    }

    pub fn state_topic(&self) -> String {
        format!("redoflow_state.{}", self.0)
    }

    pub fn stage_topic(&self, worker: usize) -> String {
        format!("redoflow_stage.{}.{worker}", self.0)
    }

    pub fn transactional_id(&self, worker: impl std::fmt::Display) -> String {
        format!("redoflow.{}.{worker}", self.0)
    }
}

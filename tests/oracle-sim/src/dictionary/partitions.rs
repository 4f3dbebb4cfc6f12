//! The views of partitioned tables. No subpartition or interval can be created here.

use super::schema::per_table;
use super::{Rows, View, yes_no};
use crate::db::{Bound, Partition};
use crate::exec::Env;
use crate::value::{Mask, Type, Value, number_text};

pub const VIEWS: &[View] = &[
    View {
        name: "ALL_PART_TABLES",
        columns: "OWNER TABLE_NAME PARTITIONING_TYPE SUBPARTITIONING_TYPE DEF_LOGGING INTERVAL \
                  AUTOLIST",
        rows: partitioned_tables,
    },
    View {
        name: "ALL_PART_KEY_COLUMNS",
        columns: "OWNER NAME OBJECT_TYPE COLUMN_NAME COLUMN_POSITION#",
        rows: key_columns,
    },
    View {
        name: "ALL_TAB_PARTITIONS",
        columns: "TABLE_OWNER TABLE_NAME PARTITION_NAME HIGH_VALUE& PARTITION_POSITION# LOGGING \
                  INTERVAL",
        rows: partitions,
    },
    View {
        name: "ALL_TAB_SUBPARTITIONS",
        columns: "TABLE_OWNER TABLE_NAME PARTITION_NAME SUBPARTITION_NAME LOGGING",
        rows: |_, _| Vec::new(),
    },
];

fn partitioned_tables(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        let logging = yes_no(table.logging);
        let method = table.partitions.first().map(|it| it.bound.method());
        Vec::from_iter(method.map(|method| row![method, "NONE", logging, Value::Null, "NO"]))
    })
}

fn key_columns(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        Vec::from_iter(table.partition_key.iter().map(|key| row!["TABLE", key, 1]))
    })
}

fn partitions(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        let key = table.partition_key.as_ref();
        let Some(place) = key.and_then(|key| table.column(key).ok()) else {
            return Vec::new();
        };
        let describe = |(partition, position): (&Partition, i32)| {
            let bound = high_value(&partition.bound, table.columns[place].ty);
            let logging = yes_no(partition.logging);
            row![&partition.name, bound, position, logging, "NO"]
        };
        table.partitions.iter().zip(1..).map(describe).collect()
    })
}

fn high_value(bound: &Bound<Value>, ty: Type) -> Option<String> {
    Some(match bound {
        Bound::Below(value) => literal(value, ty),
        Bound::Highest => "MAXVALUE".into(),
        Bound::Among(values) => Vec::from_iter(values.iter().map(|it| literal(it, ty))).join(", "),
        Bound::Others => "DEFAULT".into(),
        Bound::Hashed => return None,
    })
}

/// A time has a blank in the place of its year's sign.
fn literal(value: &Value, ty: Type) -> String {
    let time = || {
        let mask = Mask::parse("SYYYY-MM-DD HH24:MI:SS");
        let text = mask.and_then(|mask| mask.format(value.moment(), Type::Date));
        text.unwrap_or_default()
    };
    match value {
        Value::Null => "NULL".into(),
        Value::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Value::Time(_) if ty == Type::Date => format!(
            "TO_DATE('{}', 'SYYYY-MM-DD HH24:MI:SS', 'NLS_CALENDAR=GREGORIAN')",
            time()
        ),
        Value::Time(_) => format!("TIMESTAMP'{}'", time()),
        Value::Number(number) => number_text::minimal(number),
        other => format!("HEXTORAW('{}')", hex::encode_upper(other.bytes())),
    }
}

//! What planning has to know about redo.

use redoflow_core::data::{Batch, Column, Length, Type};
use redoflow_core::db::{Query, Snapshot, TableName};
use redoflow_core::log::{Flashback, LogDialect, Logged, Notation, ROWID, Storage, Stored};
use redoflow_crds::state::stream::Scn;

use super::readiness::enable_logging;
use crate::redo::storage_of;

pub struct Redo;

impl LogDialect for Redo {
    fn notation(&self) -> Notation {
        Notation::Scn
    }

    fn reuses_scns(&self) -> bool {
        true
    }

    fn flashback(&self) -> Option<&dyn Flashback> {
        Some(self)
    }

    fn logged(&self, input: &Column, stored: &Stored) -> Logged {
        // A hidden column marks the rows that store a nullable column which was added with a
        // default.
        let has_guard = || stored.layout.names().any(|name| name.starts_with("SYS_NC"));
        let is_unreadable = input.declared.starts_with("LONG") || input.declared == "XMLTYPE";
        if is_unreadable || input.generated && stored.layout.position(&input.name).is_none() {
            Logged::Never
        } else if storage_of(&input.declared) == Storage::Lob {
            Logged::Lob
        } else if stored.extended_strings.contains(&input.name) {
            Logged::ExtendedString
        } else if input.has_default && (!input.nullable || has_guard()) {
            Logged::UnlessDefault
        } else {
            Logged::Always
        }
    }

    fn is_read_back(&self, column: &Column) -> bool {
        let is_extended = matches!(
            column.ty,
            Type::Text {
                length: Some(Length::Bytes(4001..) | Length::Chars(4001..)),
                ..
            }
        );
        storage_of(&column.declared) == Storage::Lob || is_extended
    }

    fn former_column(&self, name: &str, storage: u8, existing: Option<&Column>) -> Option<Column> {
        if name.is_empty() || name.starts_with("SYS_") {
            return None;
        }
        let lob = match existing.map(|column| column.ty) {
            Some(Type::Bytes { .. }) => ("BLOB", Type::BYTES),
            Some(_) => ("CLOB", Type::TEXT),
            // Nothing tells text from bytes, and a LONG's values count as unknown.
            None => ("LONG", Type::TEXT),
        };
        let widest = [
            ("NUMBER", Type::Number { digits: Some(40) }),
            ("BINARY_FLOAT", Type::Float32),
            ("BINARY_DOUBLE", Type::Float64),
            ("VARCHAR2", Type::TEXT),
            ("NVARCHAR2", Type::TEXT),
            ("RAW", Type::BYTES),
            ("TIMESTAMP(9)", Type::Timestamp { digits: 9 }),
            (
                "TIMESTAMP(9) WITH TIME ZONE",
                Type::TimestampTz { digits: 9 },
            ),
            (
                "TIMESTAMP(9) WITH LOCAL TIME ZONE",
                Type::TimestampTz { digits: 9 },
            ),
            (
                "INTERVAL YEAR(9) TO MONTH",
                Type::Interval {
                    months: true,
                    day_time: None,
                },
            ),
            (
                "INTERVAL DAY(9) TO SECOND(9)",
                Type::Interval {
                    months: false,
                    day_time: Some(9),
                },
            ),
            lob,
        ];
        let (declared, ty) = widest
            .into_iter()
            .find(|(declared, _)| storage_of(declared) as u8 == storage)?;
        Some(Column {
            declared: declared.into(),
            ..Column::new(name, ty)
        })
    }

    fn null_of(&self, former: &Column) -> String {
        if former.declared == "BLOB" {
            "TO_BLOB(NULL)"
        } else {
            "NULL"
        }
        .into()
    }

    fn find_table(&self, id: u64) -> Option<Query> {
        let sql = format!(
            "SELECT OWNER, OBJECT_NAME FROM ALL_OBJECTS \
             WHERE OBJECT_ID = {id} AND OBJECT_TYPE = 'TABLE' AND OBJECT_NAME NOT LIKE 'BIN$%'"
        );
        Some(Query::of_texts(sql, 2))
    }

    fn name_of_dropped(&self, id: u64) -> TableName {
        TableName::new("UNKNOWN", format!("OBJ# {id}"))
    }

    fn enable_logging(&self, table: &TableName) -> String {
        enable_logging(table)
    }
}

impl Flashback for Redo {
    /// Whether a flashback query sees a commit at the SCN of its COMMIT row is not certain.
    fn snapshot(&self, scn: Scn) -> Snapshot {
        Snapshot(scn.to_string())
    }

    fn row_id_item(&self) -> (String, Column) {
        let column = Column {
            nullable: false,
            declared: ROWID.into(),
            ..Column::new(ROWID, Type::varchar(18))
        };
        ("ROWIDTOCHAR(ROWID)".into(), column)
    }

    fn has_row_id(&self, row_ids: &Batch) -> String {
        let literals: Vec<String> = row_ids
            .rows()
            .map(|row| {
                format!(
                    "CHARTOROWID('{}')",
                    row.get(0).to_string().replace('\'', "''")
                )
            })
            .collect();
        format!("ROWID IN ({})", literals.join(", "))
    }
}

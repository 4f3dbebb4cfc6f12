//! The views of users, objects and their parts. Each shows only what the user has some right on.

use super::{Rows, View, yes_no};
use crate::db::{
    Column, Constraint, ConstraintKind, Generation, Key, Kind, Object, Partition, Table,
};
use crate::exec::Env;
use crate::plan::{Planner, Variables};
use crate::sql::ast::{Deferral, Logging, OnDelete};
use crate::value::{Charset, Moment, Type, Value};

pub const VIEWS: &[View] = &[
    View {
        name: "DUAL",
        columns: "DUMMY",
        rows: |_, _| vec![row!["X"]],
    },
    View {
        name: "NLS_DATABASE_PARAMETERS",
        columns: "PARAMETER VALUE",
        rows: parameters,
    },
    View {
        name: "USER_USERS",
        columns: "USERNAME DEFAULT_TABLESPACE",
        rows: |env, _| vec![row![&*env.session.user, "USERS"]],
    },
    View {
        name: "ALL_USERS",
        columns: "USERNAME CREATED@",
        rows: users,
    },
    View {
        name: "ALL_OBJECTS",
        columns: "OWNER OBJECT_NAME SUBOBJECT_NAME OBJECT_TYPE OBJECT_ID# DATA_OBJECT_ID# CREATED@ LAST_DDL_TIME@",
        rows: all_objects,
    },
    View {
        name: "ALL_TABLES",
        columns: "OWNER TABLE_NAME TEMPORARY NESTED SECONDARY DROPPED IOT_TYPE PARTITIONED LOGGING NUM_ROWS# BLOCKS# IOT_NAME",
        rows: all_tables,
    },
    // No type can be created here, and so no table of objects and no REF.
    View {
        name: "ALL_ALL_TABLES",
        columns: "OWNER TABLE_NAME TABLE_TYPE",
        rows: |env, name| per_table(env, name, |_| vec![row![Value::Null]]),
    },
    View {
        name: "ALL_REFS",
        columns: "OWNER TABLE_NAME COLUMN_NAME OBJECT_ID_TYPE",
        rows: |_, _| Vec::new(),
    },
    View {
        name: "ALL_NESTED_TABLES",
        columns: "OWNER PARENT_TABLE_NAME PARENT_TABLE_COLUMN TABLE_NAME",
        rows: |env, _| columns_of_type(env, Type::NestedTable, "NESTED"),
    },
    View {
        name: "ALL_XML_TAB_COLS",
        columns: "OWNER TABLE_NAME COLUMN_NAME STORAGE_TYPE",
        rows: |env, _| columns_of_type(env, Type::Xml, "BINARY"),
    },
    View {
        name: "ALL_TYPES",
        columns: "OWNER TYPE_NAME TYPECODE",
        rows: |_, _| vec![row!["SYS", "XMLTYPE", "XMLTYPE"]],
    },
    View {
        name: "ALL_VIEWS",
        columns: "OWNER VIEW_NAME TEXT_VC",
        rows: views,
    },
    View {
        name: "ALL_SYNONYMS",
        columns: "OWNER SYNONYM_NAME TABLE_OWNER TABLE_NAME DB_LINK",
        rows: synonyms,
    },
    View {
        name: "ALL_TAB_COLS",
        columns: "OWNER TABLE_NAME COLUMN_NAME DATA_TYPE DATA_LENGTH# CHAR_LENGTH# CHAR_USED DATA_PRECISION# DATA_SCALE# \
            NULLABLE DEFAULT_LENGTH# COLUMN_ID# SEGMENT_COLUMN_ID# INTERNAL_COLUMN_ID# HIDDEN_COLUMN VIRTUAL_COLUMN \
            USER_GENERATED COLLATION DATA_TYPE_OWNER DATA_DEFAULT& IDENTITY_COLUMN DEFAULT_ON_NULL",
        rows: all_columns,
    },
    View {
        name: "ALL_CONSTRAINTS",
        columns: "OWNER TABLE_NAME CONSTRAINT_NAME CONSTRAINT_TYPE R_OWNER R_CONSTRAINT_NAME STATUS VALIDATED DEFERRABLE \
                  DEFERRED DELETE_RULE GENERATED SEARCH_CONDITION&",
        rows: constraints,
    },
    View {
        name: "ALL_CONS_COLUMNS",
        columns: "OWNER TABLE_NAME CONSTRAINT_NAME COLUMN_NAME POSITION#",
        rows: constraint_columns,
    },
    View {
        name: "ALL_INDEXES",
        columns: "OWNER TABLE_NAME TABLE_OWNER INDEX_NAME UNIQUENESS STATUS INDEX_TYPE DISTINCT_KEYS# LEAF_BLOCKS# \
                  PARTITIONED",
        rows: indexes,
    },
    View {
        name: "ALL_IND_COLUMNS",
        columns: "INDEX_OWNER TABLE_NAME TABLE_OWNER INDEX_NAME COLUMN_NAME COLUMN_POSITION# DESCEND",
        rows: index_columns,
    },
    View {
        name: "ALL_LOG_GROUPS",
        columns: "OWNER TABLE_NAME LOG_GROUP_NAME LOG_GROUP_TYPE",
        rows: log_groups,
    },
];

fn objects<'e>(env: &'e Env, name: Option<&'e str>) -> impl Iterator<Item = (&'e Key, &'e Object)> {
    env.db.objects.iter().filter(move |(key, _)| {
        key.container == env.session.container
            && name.is_none_or(|name| name == key.name)
            && env.db.sees(&env.session.user, key)
    })
}

/// Puts each object's owner and name before the rows that are made of it.
fn per_object(env: &Env, name: Option<&str>, rows: impl Fn(&Key, &Object) -> Rows) -> Rows {
    let named = |(key, object)| {
        rows(key, object)
            .into_iter()
            .map(move |row| [row![&key.owner, &key.name], row].concat())
    };
    objects(env, name).flat_map(named).collect()
}

pub(super) fn per_table(env: &Env, name: Option<&str>, rows: impl Fn(&Table) -> Rows) -> Rows {
    per_object(env, name, |_, object| {
        if let Kind::Table(id) = object.kind {
            rows(&env.db.tables[id])
        } else {
            Vec::new()
        }
    })
}

fn parameters(_: &Env, _: Option<&str>) -> Rows {
    let national = if Charset::national_is_utf8() {
        "UTF8"
    } else {
        "AL16UTF16"
    };
    vec![
        row!["NLS_CHARACTERSET", Charset::current().name()],
        row!["NLS_NCHAR_CHARACTERSET", national],
    ]
}

fn users(env: &Env, _: Option<&str>) -> Rows {
    let names = env
        .db
        .users
        .keys()
        .map(String::as_str)
        .filter(|name| *name != "PUBLIC")
        .chain(["SYS"]);
    names.map(|name| row![name, Moment::default()]).collect()
}

fn all_objects(env: &Env, name: Option<&str>) -> Rows {
    let mut rows = per_object(env, name, |_, object| {
        let table = if let Kind::Table(id) = object.kind {
            Some(&env.db.tables[id])
        } else {
            None
        };
        let data = table
            .filter(|table| table.partitions.is_empty())
            .map(|table| table.data_object_id);
        let mut rows = vec![row![
            Value::Null,
            object.kind.name(),
            object.id,
            data,
            object.created,
            object.last_ddl
        ]];
        for Partition {
            name,
            object_id,
            data_object_id,
            ..
        } in table.iter().flat_map(|table| &table.partitions)
        {
            rows.push(row![
                name,
                "TABLE PARTITION",
                *object_id,
                *data_object_id,
                object.created,
                object.last_ddl
            ]);
        }
        rows
    });
    for (key, object) in objects(env, None) {
        let Kind::Table(id) = object.kind else {
            continue;
        };
        if let Some((index, id)) =
            top_index(&env.db.tables[id]).zip(env.db.tables[id].top_index_id())
        {
            rows.push(row![
                &key.owner,
                index,
                Value::Null,
                "INDEX",
                id,
                id,
                object.created,
                object.last_ddl
            ]);
        }
    }
    rows
}

fn all_tables(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        let iot_type = table.index_organized.then_some("IOT");
        let is_partitioned = !table.partitions.is_empty();
        let logging = (!is_partitioned).then(|| yes_no(table.logging));
        let mut row = row![
            "N",
            "NO",
            "N",
            "NO",
            iot_type,
            yes_no(is_partitioned),
            logging,
            table.counted_rows
        ];
        row.extend(row![Value::Null, Value::Null]);
        vec![row]
    })
}

fn views(env: &Env, _: Option<&str>) -> Rows {
    per_object(env, None, |_, object| {
        if let Kind::View { query, .. } = &object.kind {
            vec![row![&query.text]]
        } else {
            Vec::new()
        }
    })
}

fn synonyms(env: &Env, _: Option<&str>) -> Rows {
    per_object(env, None, |_, object| match &object.kind {
        Kind::Synonym(target) => vec![row![&target.owner, &target.name, Value::Null]],
        _ => Vec::new(),
    })
}

fn all_columns(env: &Env, name: Option<&str>) -> Rows {
    per_object(env, name, |key, object| match &object.kind {
        Kind::Table(id) => {
            let table = &env.db.tables[*id];
            let sequence = table.identity_sequence().map(|(name, _)| name);
            let draw = sequence.map(|name| format!("\"{}\".\"{name}\".nextval", key.owner));
            column_rows(&table.columns, draw.as_deref(), |at| table.is_mandatory(at))
        }
        Kind::View { columns, query } => {
            let mut planner = Planner::new(
                env.db,
                env.session,
                Variables {
                    types: &[],
                    declared: &[],
                },
            );
            let columns = planner
                .view_columns(key, &query.tree, columns)
                .unwrap_or_default();
            column_rows(&columns, None, |at| columns[at].not_null)
        }
        _ => Vec::new(),
    })
}

/// Each row ends in `last`.
fn columns_of_type(env: &Env, ty: Type, last: &str) -> Rows {
    per_table(env, None, |table| {
        table
            .columns
            .iter()
            .filter(|column| column.ty == ty)
            .map(|column| row![&column.name, last])
            .collect()
    })
}

/// `draw` is the default of the identity column.
fn column_rows(
    columns: &[Column],
    draw: Option<&str>,
    is_mandatory: impl Fn(usize) -> bool,
) -> Rows {
    let mut listed = Vec::new();
    for (at, column) in columns.iter().enumerate() {
        listed.push((column.clone(), is_mandatory(at)));
        // A hidden column stores the documents.
        if column.ty == Type::Xml {
            let name = format!("SYS_NC{:05}$", listed.len() + 1);
            listed.push((
                Column {
                    system: true,
                    ..Column::new(&name, Type::Blob)
                },
                false,
            ));
        }
    }
    let mut visible = 1..;
    let mut stored = 1..;
    let describe = |(at, (column, is_mandatory)): (usize, &(Column, bool))| {
        let ty = column.ty;
        let (precision, scale) = column.ty.precision_and_scale();
        let (length, unit) = match ty {
            Type::Text { size, in_chars, .. } => (size, Some(if in_chars { "C" } else { "B" })),
            _ => (0, None),
        };
        let default = match &column.generation {
            Generation::Default(text) | Generation::Virtual(text) => Some(text.text.as_str()),
            Generation::Identity { .. } => draw,
            Generation::None => None,
        };
        let id: Option<i32> = if column.is_hidden() {
            None
        } else {
            visible.next()
        };
        let segment_id: Option<i32> = if column.is_virtual() || ty == Type::Xml {
            None
        } else {
            stored.next()
        };
        let mut row = row![
            &column.name,
            ty.name(),
            ty.byte_length(),
            length,
            unit,
            precision,
            scale
        ];
        row.extend(row![
            if *is_mandatory { "N" } else { "Y" },
            default.map(str::len),
            id,
            segment_id,
            at + 1
        ]);
        let generated_by_user = !(column.system && column.name.starts_with("SYS_NC"));
        row.extend(
            [
                column.is_hidden(),
                column.is_virtual() || ty == Type::Xml,
                generated_by_user,
            ]
            .map(|flag| yes_no(flag).into()),
        );
        row.push(
            unit.map(|_| {
                if column.ignores_case {
                    "BINARY_CI"
                } else {
                    "USING_NLS_COMP"
                }
            })
            .into(),
        );
        let is_identity = matches!(column.generation, Generation::Identity { .. });
        row.extend(row![
            (ty == Type::Xml).then_some("SYS"),
            default,
            yes_no(is_identity),
            yes_no(column.default_on_null)
        ]);
        row
    };
    listed.iter().enumerate().map(describe).collect()
}

/// Each NOT NULL is a check constraint: its name, and its column's.
fn not_nulls(table: &Table) -> impl Iterator<Item = (String, &String)> {
    let required = table
        .columns
        .iter()
        .enumerate()
        .filter(|(_, column)| column.not_null);
    required.map(|(place, column)| (format!("SYS_C9{}{place:04}", table.object_id), &column.name))
}

fn constraints(env: &Env, name: Option<&str>) -> Rows {
    let check = |name: String, column: &str| {
        row![
            name,
            "C",
            Value::Null,
            Value::Null,
            "ENABLED",
            "VALIDATED",
            "NOT DEFERRABLE",
            "IMMEDIATE",
            Value::Null,
            "GENERATED NAME",
            format!("\"{column}\" IS NOT NULL")
        ]
    };
    per_table(env, name, |table| {
        let checks = not_nulls(table).map(|(name, column)| check(name, column));
        table
            .constraints
            .iter()
            .map(|known| constraint(env, known))
            .chain(checks)
            .collect()
    })
}

fn constraint(env: &Env, constraint: &Constraint) -> Vec<Value> {
    let (kind, owner, key) = match &constraint.kind {
        ConstraintKind::Primary => ("P", None, None),
        ConstraintKind::Unique => ("U", None, None),
        ConstraintKind::Check(_) => ("C", None, None),
        ConstraintKind::Foreign { parent, key, .. } => {
            ("R", Some(&env.db.tables[*parent].key.owner), Some(key))
        }
    };
    let status = if constraint.enabled {
        "ENABLED"
    } else {
        "DISABLED"
    };
    let validated = if constraint.validated {
        "VALIDATED"
    } else {
        "NOT VALIDATED"
    };
    let deferrable = if constraint.deferral == Deferral::Never {
        "NOT DEFERRABLE"
    } else {
        "DEFERRABLE"
    };
    let deferred = if constraint.deferral == Deferral::Deferred {
        "DEFERRED"
    } else {
        "IMMEDIATE"
    };
    let delete_rule = match &constraint.kind {
        ConstraintKind::Foreign {
            on_delete: OnDelete::Refuse,
            ..
        } => Some("NO ACTION"),
        ConstraintKind::Foreign {
            on_delete: OnDelete::Cascade,
            ..
        } => Some("CASCADE"),
        ConstraintKind::Foreign {
            on_delete: OnDelete::SetNull,
            ..
        } => Some("SET NULL"),
        _ => None,
    };
    let naming = match constraint.name.starts_with("SYS_C") {
        true => "GENERATED NAME",
        false => "USER NAME",
    };
    let condition = match &constraint.kind {
        ConstraintKind::Check(condition) => Some(&condition.text),
        _ => None,
    };
    row![
        &constraint.name,
        kind,
        owner,
        key,
        status,
        validated,
        deferrable,
        deferred,
        delete_rule,
        naming,
        condition
    ]
}

fn parts(table: &Table, name: &str, columns: &[usize]) -> Rows {
    columns
        .iter()
        .zip(1..)
        .map(|(column, position)| row![name, &table.columns[*column].name, position])
        .collect()
}

fn constraint_columns(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        let checks = not_nulls(table).map(|(name, column)| row![name, column, Value::Null]);
        table
            .constraints
            .iter()
            .flat_map(|known| parts(table, &known.name, &known.columns))
            .chain(checks)
            .collect()
    })
}

/// The name of the index that holds the rows of an index-organized table.
fn top_index(table: &Table) -> Option<&String> {
    table
        .primary_key()
        .filter(|_| table.index_organized)
        .map(|key| &key.name)
}

fn indexes(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        let listed = table.indexes.iter().filter(|index| index.listed);
        let uniqueness = |unique| if unique { "UNIQUE" } else { "NONUNIQUE" };
        listed
            .map(|index| {
                row![
                    &table.key.owner,
                    &index.name,
                    uniqueness(index.unique && index.deferral == Deferral::Never),
                    "VALID",
                    if top_index(table) == Some(&index.name) {
                        "IOT - TOP"
                    } else {
                        "NORMAL"
                    },
                    Value::Null,
                    Value::Null,
                    "NO"
                ]
            })
            .collect()
    })
}

fn index_columns(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        table
            .indexes
            .iter()
            .filter(|index| index.listed)
            .flat_map(|index| parts(table, &index.name, &index.columns))
            .map(|part| [row![&table.key.owner], part, row!["ASC"]].concat())
            .collect()
    })
}

fn log_groups(env: &Env, name: Option<&str>) -> Rows {
    let kind = |level| {
        if level == Logging::All {
            "ALL COLUMN LOGGING"
        } else {
            "PRIMARY KEY LOGGING"
        }
    };
    per_table(env, name, |table| {
        table
            .log_groups
            .iter()
            .map(|(name, level)| row![name, kind(*level)])
            .collect()
    })
}

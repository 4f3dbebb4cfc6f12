//! The views of sequences, identities, comments and the expressions in indexes.

use super::schema::per_table;
use super::{Rows, View};
use crate::db::{Column, Generation, Sequence};
use crate::exec::Env;
use crate::value::{Type, Value, fit};

pub const VIEWS: &[View] = &[
    View {
        name: "ALL_SEQUENCES",
        columns: "SEQUENCE_OWNER SEQUENCE_NAME MIN_VALUE# MAX_VALUE# INCREMENT_BY# CYCLE_FLAG \
                  CACHE_SIZE# LAST_NUMBER#",
        rows: sequences,
    },
    View {
        name: "ALL_TAB_IDENTITY_COLS",
        columns: "OWNER TABLE_NAME COLUMN_NAME GENERATION_TYPE IDENTITY_OPTIONS",
        rows: identities,
    },
    View {
        name: "ALL_TAB_COMMENTS",
        columns: "OWNER TABLE_NAME COMMENTS",
        rows: |env, name| per_table(env, name, |table| vec![row![table.comment.as_ref()]]),
    },
    View {
        name: "ALL_COL_COMMENTS",
        columns: "OWNER TABLE_NAME COLUMN_NAME COMMENTS",
        rows: column_comments,
    },
    View {
        name: "ALL_IND_EXPRESSIONS",
        columns: "INDEX_OWNER TABLE_NAME TABLE_OWNER INDEX_NAME COLUMN_EXPRESSION& \
                  COLUMN_POSITION#",
        rows: index_expressions,
    },
];

fn limits(sequence: &Sequence) -> [String; 2] {
    let options = sequence.options;
    let lowest = || format!("-{}", "9".repeat(27));
    [
        options.min.map_or_else(lowest, |min| min.to_string()),
        options.max.map_or("9".repeat(28), |max| max.to_string()),
    ]
}

fn sequences(env: &Env, _: Option<&str>) -> Rows {
    let mut rows = Vec::new();
    for (key, _, sequence) in env.db.sequences() {
        if key.container != env.session.container || !env.db.sees(&env.session.user, &key) {
            continue;
        }
        let number = |text: String| fit(Value::from(text), Type::NUMBER, &String::new);
        let [min, max] = limits(sequence).map(|text| number(text).unwrap_or_default());
        let options = sequence.options;
        let mut row = row![&key.owner, &key.name, min, max, options.step, "N"];
        row.extend(row![options.cache, sequence.last_number()]);
        rows.push(row);
    }
    rows
}

fn identities(env: &Env, name: Option<&str>) -> Rows {
    let identity = |column: &Column| {
        let Generation::Identity { always, sequence } = &column.generation else {
            return None;
        };
        let [min, max] = limits(sequence);
        let options = sequence.options;
        let options = format!(
            "START WITH: {}, INCREMENT BY: {}, MAX_VALUE: {max}, MIN_VALUE: {min}, CYCLE_FLAG: N, \
             CACHE_SIZE: {}, ORDER_FLAG: N",
            options.start, options.step, options.cache
        );
        let generation = if *always { "ALWAYS" } else { "BY DEFAULT" };
        Some(row![&column.name, generation, options])
    };
    per_table(env, name, |table| {
        table.columns.iter().filter_map(identity).collect()
    })
}

fn column_comments(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        let columns = table.columns.iter().filter(|column| !column.system);
        columns
            .map(|column| row![&column.name, column.comment.as_ref()])
            .collect()
    })
}

fn index_expressions(env: &Env, name: Option<&str>) -> Rows {
    per_table(env, name, |table| {
        let mut rows = Vec::new();
        for index in table.indexes.iter().filter(|index| index.listed) {
            for (at, position) in index.columns.iter().zip(1..) {
                if let Generation::Virtual(formula) = &table.columns[*at].generation {
                    rows.push(row![&table.key.owner, &index.name, &formula.text, position]);
                }
            }
        }
        rows
    })
}

//! Dictionary and `V$` views, as sources for the same executor that reads tables.

mod definitions;
mod dynamic;
mod instance;
mod metadata;
mod partitions;
mod programs;
mod schema;

pub use metadata::get_ddl;

use crate::db::{Column, Database, Record};
use crate::error::Result;
use crate::exec::Env;
use crate::plan::Source;
use crate::redo::CONTENTS_COLUMNS;
use crate::sql::ast::Name;
use crate::value::{Type, Value};

type Rows = Vec<Vec<Value>>;

struct View {
    name: &'static str,
    /// Names, each followed by `#` for a NUMBER, `@` for a DATE, `%` for a RAW, `&` for a LONG or
    /// nothing for text.
    columns: &'static str,
    /// The second argument is a table name to which the view may limit itself.
    rows: fn(&Env, Option<&str>) -> Rows,
}

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Plain,
    /// `GV$`, with the instance first.
    Global,
    /// `USER_`, without the owner.
    Own,
}

pub struct Opened {
    view: &'static View,
    variant: Variant,
}

fn find(name: &str) -> Option<Opened> {
    let variants = [
        (Variant::Plain, name.into()),
        (Variant::Global, name.replacen("GV$", "V$", 1)),
        (Variant::Own, name.replacen("USER_", "ALL_", 1)),
    ];
    variants
        .into_iter()
        .find_map(|(variant, name): (_, String)| {
            let mut views = [
                schema::VIEWS,
                definitions::VIEWS,
                partitions::VIEWS,
                programs::VIEWS,
                dynamic::VIEWS,
                instance::VIEWS,
            ]
            .into_iter()
            .flatten();
            views
                .find(|view| view.name == name)
                .map(|view| Opened { view, variant })
        })
}

pub fn exists(name: &str) -> bool {
    name == "V$LOGMNR_CONTENTS" || find(name).is_some()
}

fn columns(notation: &str) -> Vec<Column> {
    let column = |word: &str| match word.split_at(word.len() - 1) {
        (name, "#") => Column::new(name, Type::NUMBER),
        (name, "@") => Column::new(name, Type::Date),
        (name, "%") => Column::new(name, Type::Raw(8)),
        (name, "&") => Column::new(name, Type::Long),
        _ => Column::new(word, Type::VARCHAR),
    };
    notation.split_whitespace().map(column).collect()
}

pub fn open(db: &Database, user: &str, name: &Name) -> Result<(Vec<Column>, Source)> {
    let view = name.name.replace("V_$", "V$");
    let allowed = !(view.contains("V$") || view.starts_with("DBA_"))
        || ["SELECT ANY DICTIONARY", "SELECT_CATALOG_ROLE"]
            .iter()
            .any(|right| db.has(user, right))
        || db.is_granted(user, "SELECT", "SYS", &view.replace("V$", "V_$"));
    if !allowed || !exists(&view) || name.schema.as_ref().is_some_and(|schema| schema != "SYS") {
        bail!(942, "table or view does not exist");
    }
    let Some(opened) = find(&view) else {
        db.require(user, "LOGMINING")?;
        let columns = columns(CONTENTS_COLUMNS);
        let wanted = vec![false; columns.len()];
        return Ok((
            columns,
            Source::Redo {
                bounds: Vec::new(),
                wanted,
            },
        ));
    };
    Ok((opened.columns(), Source::Dictionary(opened)))
}

impl Opened {
    pub fn is_dual(&self) -> bool {
        self.view.name == "DUAL"
    }

    fn columns(&self) -> Vec<Column> {
        match self.variant {
            Variant::Plain => columns(self.view.columns),
            Variant::Global => columns(&format!("INST_ID# {}", self.view.columns)),
            Variant::Own => columns(self.view.columns).split_off(1),
        }
    }

    /// Where the view has the name of the table that a row is about.
    pub fn name_column(&self) -> Option<usize> {
        let is_about_tables =
            self.view.name.starts_with("ALL_") && self.view.name != "ALL_SYNONYMS";
        let names = || {
            self.columns()
                .iter()
                .position(|column| ["TABLE_NAME", "OBJECT_NAME"].contains(&column.name.as_str()))
        };
        is_about_tables.then(names).flatten()
    }

    pub fn rows(&self, env: &Env, name: Option<&str>) -> Vec<Record> {
        let shape = |mut row: Vec<Value>| match self.variant {
            Variant::Plain => Some(row.into()),
            Variant::Global => Some([row![1], row].concat().into()),
            Variant::Own => (row.remove(0).text() == *env.session.user).then(|| row.into()),
        };
        (self.view.rows)(env, name)
            .into_iter()
            .filter_map(shape)
            .collect()
    }
}

fn yes_no(flag: bool) -> &'static str {
    if flag { "YES" } else { "NO" }
}

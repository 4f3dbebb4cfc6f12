//! Says where each target column's value comes from.

use redoflow_core::data::{Column, Type};
use redoflow_core::db::{Dialect, LetterCase, Relation, Scan, Table};
use redoflow_core::expr::Expression;
use redoflow_core::log::ROWID;
use redoflow_core::names::{self, UNDER_COLUMNS};
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::{ColumnMapping, SchemaChanges, TypeMapping};

use super::catalog::Catalog;
use super::given_type::type_mapping_for;
use super::{Entry, overrides};

pub(super) const ROWID_TARGET: &str = "source_rowid";

#[derive(Clone, Debug)]
pub struct Mapped {
    /// The target column's exact name.
    pub target: String,
    pub origin: Origin,
    /// The type of the values before they are fitted to the target.
    pub ty: Type,
    /// The type to create, as the spec has it.
    pub given_type: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Column(Column),
    /// SQL that the source evaluates, and what it yields.
    Sql(String, Column),
    Expression(String),
    /// Text to be read as the target's type, or NULL.
    Constant(Option<String>),
}

impl Mapped {
    pub(super) fn new(target: String, origin: Origin, ty: Type) -> Self {
        Mapped {
            target,
            origin,
            ty,
            given_type: None,
        }
    }

    fn copy_of(column: &Column, target: String) -> Self {
        Mapped::new(target, Origin::Column(column.clone()), column.ty)
    }

    pub fn source_column(&self) -> Option<&Column> {
        match &self.origin {
            Origin::Column(column) => Some(column),
            _ => None,
        }
    }

    /// What the source yields for it, from a column or from SQL.
    pub fn read_column(&self) -> Option<&Column> {
        match &self.origin {
            Origin::Column(column) | Origin::Sql(_, column) => Some(column),
            Origin::Expression(_) | Origin::Constant(_) => None,
        }
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Origin::Column(column) => out.write_str(&column.name),
            Origin::Sql(sql, _) | Origin::Expression(sql) => out.write_str(sql),
            Origin::Constant(Some(text)) => write!(out, "'{text}'"),
            Origin::Constant(None) => out.write_str("NULL"),
        }
    }
}

/// The column of `table` that the user's `field` names.
pub(super) fn find_column<'a>(table: &'a Table, typed: &str, field: &str) -> Result<&'a Column> {
    let known = || table.columns.iter().map(|column| column.name.as_str());
    let found = names::find(typed, known())?.and_then(|name| table.column(name));
    found.ok_or_else(|| {
        error!(
            ColumnNotFound,
            "{field}: {} has no column {typed}{}",
            table.name,
            names::hint(typed, known())
        )
    })
}

pub(super) fn is_keyed_by_rowid(entry: &Entry) -> bool {
    entry.streamed
        && matches!(entry.table.primary_key.as_slice(), [only] if only.eq_ignore_ascii_case(ROWID))
}

pub(super) struct Mapper<'a> {
    pub entry: &'a Entry,
    pub schema_changes: SchemaChanges,
    pub type_mappings: &'a [TypeMapping],
    pub dialect: &'a dyn Dialect,
    /// The target, if it exists.
    pub target: Option<&'a Table>,
    /// The source is the same kind of database, so a created column keeps its name's case.
    pub case: LetterCase,
    /// Columns that the target has lost, and that the spec may name all the same.
    pub dropped: &'a [String],
}

impl Mapper<'_> {
    /// Maps what it can, and adds what it cannot to `problems`.
    pub async fn map(
        &self,
        from: &Relation,
        source: &Table,
        catalog: &mut Catalog,
        problems: &mut Vec<Error>,
    ) -> Vec<Mapped> {
        let mut results = Vec::new();
        for (index, listed) in self.entry.table.columns.iter().enumerate() {
            results.push(
                self.listed(listed, &format!("columns[{index}]"), from, source, catalog)
                    .await
                    .map(Some),
            );
        }
        if results.is_empty() {
            let mut excluded = Vec::new();
            for typed in &self.entry.table.exclude_columns {
                match find_column(source, typed, "excludeColumns") {
                    Ok(column) => excluded.push(column),
                    // An entry with a pattern may exclude a column that only some of its tables
                    // have.
                    Err(_) if self.entry.is_pattern() => {}
                    Err(error) => problems.push(error),
                }
            }
            let included = source
                .columns
                .iter()
                .filter(|column| !excluded.contains(column));
            let mut by_name = Vec::new();
            for column in included {
                match self.by_name(column, &column.name, source) {
                    Ok(mapped) => by_name.extend(mapped),
                    Err(error) => problems.push(error),
                }
            }
            let overridden = self
                .apply_overrides(by_name, from, source, catalog, problems)
                .await;
            results.extend(overridden.into_iter().map(Some).map(Ok));
        }
        if let Some(flashback) = catalog
            .pool
            .dialect()
            .log()
            .and_then(|log| log.flashback())
            .filter(|_| is_keyed_by_rowid(self.entry))
        {
            let (sql, column) = flashback.row_id_item();
            let origin = Origin::Sql(sql, column.clone());
            results.push(
                self.by_name(&column, &self.dialect.usual_name(ROWID_TARGET), source)
                    .map(|found| found.map(|mapped| Mapped { origin, ..mapped })),
            );
        }
        let mut all: Vec<Mapped> = Vec::new();
        for result in results {
            match result
                .and_then(|mapped| mapped.map(|mapped| admit(mapped, &all, source)).transpose())
            {
                Ok(mapped) => all.extend(mapped),
                Err(error) => problems.push(error),
            }
        }
        for mapped in all.iter_mut().filter(|mapped| mapped.given_type.is_none()) {
            let for_its_type =
                |column| type_mapping_for(column, self.type_mappings, catalog.pool.dialect());
            let mapping = mapped.read_column().and_then(for_its_type);
            mapped.given_type = mapping.map(|mapping| mapping.target.clone());
        }
        all
    }

    /// The source columns that [`Mapper::map`] leaves out only because the target computes their
    /// namesakes.
    pub fn computed(&self, source: &Table) -> Vec<Mapped> {
        let spec = &self.entry.table;
        if !spec.columns.is_empty() {
            return Vec::new();
        }
        let excluded = spec
            .exclude_columns
            .iter()
            .filter_map(|typed| find_column(source, typed, "excludeColumns").ok());
        let excluded: Vec<&Column> = excluded.collect();
        let to_computed = |column: &Column| {
            let target = self
                .counterpart(&column.name, source)
                .ok()?
                .filter(|found| self.computes(found))?;
            Some(Mapped::copy_of(column, target.name.clone()))
        };
        source
            .columns
            .iter()
            .filter(|column| !excluded.contains(column))
            .filter(|column| !overrides::replace(spec, &column.name))
            .filter_map(to_computed)
            .collect()
    }

    /// The name of the target column that the user's `field` names, or would have created.
    pub fn target_name(&self, typed: &str, field: &str) -> Result<String> {
        if let Some(dropped) = names::find(typed, self.dropped.iter().map(String::as_str))? {
            return Ok(dropped.to_owned());
        }
        match self.target {
            Some(table) => find_column(table, typed, field).map(|column| column.name.clone()),
            None => Ok(self.new_name(typed)),
        }
    }

    pub fn new_name(&self, typed: &str) -> String {
        names::unquote(typed).unwrap_or_else(|| self.dialect.usual_name(typed.trim()))
    }

    /// [`Mapper::target_name`], once the columns that a created table gets are known.
    pub fn mapped_name(&self, typed: &str, field: &str, mapped: &[Mapped]) -> Result<String> {
        let created = mapped
            .iter()
            .map(|mapped| mapped.target.as_str())
            .filter(|_| self.target.is_none());
        match names::find(typed, created)? {
            Some(name) => Ok(name.to_owned()),
            None => self.target_name(typed, field),
        }
    }

    /// The existing target column that a source column's name stands for.
    pub fn namesake(&self, name: &str) -> Result<Option<&Column>> {
        let Some(table) = self.target else {
            return Ok(None);
        };
        let found = names::find_unquoted(
            name,
            table.columns.iter().map(|column| column.name.as_str()),
        )?;
        Ok(table.column(found.unwrap_or(&self.dialect.usual_name(name))))
    }

    /// [`Mapper::namesake`], unless that belongs to another column of `source`.
    fn counterpart(&self, name: &str, source: &Table) -> Result<Option<&Column>> {
        // Where the source has both `id` and `ID`, the target's `id` stands for only one of them.
        let is_of_another = |found: &&Column| {
            self.case == LetterCase::Kept
                && found.name != name
                && source.column(&found.name).is_some()
        };
        Ok(self.namesake(name)?.filter(|found| !is_of_another(found)))
    }

    fn computes(&self, column: &Column) -> bool {
        column.generated && !self.is_in_a_key(column)
    }

    fn by_name(&self, column: &Column, name: &str, source: &Table) -> Result<Option<Mapped>> {
        let target = self.target_for(name, source)?;
        Ok(target.map(|target| Mapped::copy_of(column, target)))
    }

    /// The target column for a source's column of this name. `None` if it is not to be written.
    pub fn target_for(&self, name: &str, source: &Table) -> Result<Option<String>> {
        Ok(match self.counterpart(name, source)? {
            Some(computed) if self.computes(computed) => None,
            Some(existing) => Some(existing.name.clone()),
            None if self.may_add_columns() => Some(self.dialect.created_name(name, self.case)),
            None => None,
        })
    }

    pub fn may_add_columns(&self) -> bool {
        self.target.is_none() || self.schema_changes != SchemaChanges::Ignore
    }

    fn is_in_a_key(&self, column: &Column) -> bool {
        self.target
            .and_then(Table::primary_key)
            .is_some_and(|key| key.columns.contains(&column.name))
    }

    async fn listed(
        &self,
        listed: &ColumnMapping,
        field: &str,
        from: &Relation,
        source: &Table,
        catalog: &mut Catalog,
    ) -> Result<Mapped> {
        let (origin, ty) = self.origin(listed, field, from, source, catalog).await?;
        let target = match &origin {
            Origin::Column(column) if self.target.is_none() && column.name == listed.target => {
                self.dialect.created_name(&column.name, self.case)
            }
            _ => self.target_name(&listed.target, &format!("{field}.target"))?,
        };
        Ok(Mapped {
            given_type: listed.type_name.clone(),
            ..Mapped::new(target, origin, ty)
        })
    }

    /// Where the values of `listed` come from, and their type.
    pub async fn origin(
        &self,
        listed: &ColumnMapping,
        field: &str,
        from: &Relation,
        source: &Table,
        catalog: &mut Catalog,
    ) -> Result<(Origin, Type)> {
        let (origin, ty) = if let Some(text) = &listed.expression {
            let compiled = Expression::compile(text, &source.columns);
            (
                Origin::Expression(text.clone()),
                compiled
                    .map_err(|error| error.at(format!("{field}.expression")))?
                    .ty(),
            )
        } else if let Some(sql) = &listed.source_sql {
            let sql = format!("({sql}\n)");
            let item = (format!("{sql} AS c"), Column::new("c", Type::Unsupported));
            let probe = Scan {
                from: from.clone(),
                items: vec![item],
                predicates: Vec::new(),
                conditions: Vec::new(),
                snapshot: None,
            };
            let described = catalog
                .connection
                .reader()?
                .describe_query(&probe.bare_sql(catalog.pool.sql()?))
                .await;
            let Some(column) = described
                .map_err(|error| error.at(format!("{field}.sourceSql")))?
                .pop()
            else {
                bail!(InvalidSpec, "{field}.sourceSql yields no value");
            };
            let ty = column.ty;
            let name = names::unused(
                &format!("#{field}"),
                source.columns.iter().map(|own| own.name.as_str()),
            );
            (Origin::Sql(sql, Column { name, ..column }), ty)
        } else {
            let column = match &listed.source {
                Some(typed) => find_column(source, typed, &format!("{field}.source"))?,
                None => find_column(source, &listed.target, &format!("{field}.target"))?,
            };
            (Origin::Column(column.clone()), column.ty)
        };
        Ok((origin, ty))
    }
}

fn admit(mapped: Mapped, earlier: &[Mapped], source: &Table) -> Result<Mapped> {
    if let Some(twin) = earlier.iter().find(|other| other.target == mapped.target) {
        bail!(
            InvalidSpec,
            "{} and {} would both go to the column {}; give each its own `target` {UNDER_COLUMNS}",
            twin.origin,
            mapped.origin,
            mapped.target
        );
    }
    match &mapped.origin {
        Origin::Column(column) | Origin::Sql(_, column) if column.ty == Type::Unsupported => bail!(
            TypeUnsupported,
            "{}.{} has the type {}, which redoflow cannot carry; list it in `excludeColumns`, or convert it with `sourceSql` {UNDER_COLUMNS}",
            source.name,
            mapped.origin,
            column.declared
        ),
        _ => Ok(mapped),
    }
}

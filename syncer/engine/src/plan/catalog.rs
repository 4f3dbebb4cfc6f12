//! Finds the tables that an entry names, on both sides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use globset::GlobBuilder;
use redoflow_core::db::{Family, LetterCase, Pool, Pooled, Relation, Table, TableKind, TableName};
use redoflow_core::{Result, bail, error, names};

use super::Entry;
use super::pairs::{Pair, Precision};

/// One database's lists of names, each read once.
pub(super) struct Catalog {
    pub pool: Pool,
    pub connection: Pooled,
    /// See [`super::Planner::renamed`] and [`super::Planner::dropped`].
    pub former_names: Vec<TableName>,
    schemas: Option<Vec<String>>,
    tables: BTreeMap<String, Vec<(String, TableKind)>>,
    read_ahead: BTreeMap<TableName, Result<Option<Table>>>,
    /// The targets that are yet to be created, and whether each is spelt as its source is.
    planned: Vec<(TableName, bool)>,
    /// As [`super::inheritance`] has left them.
    families: BTreeMap<TableName, Family>,
}

/// Each target table of `entry`, with what is read into it.
pub(super) async fn pair_tables<'a>(
    entry: &'a Arc<Entry>,
    source: &mut Catalog,
    target: &mut Catalog,
) -> Result<Vec<Pair<'a>>> {
    let usual = match target.pool.dialect().capabilities().commits_events() {
        true => "{schema}.{table}",
        false => "{table}",
    };
    let template = entry.table.target.as_deref().unwrap_or(usual);
    if let Some(query) = &entry.query {
        let target = target
            .target_name(template, &TableName::default(), LetterCase::Usual)
            .await?;
        let sources = vec![Relation::Query(query.clone())];
        return Ok(vec![Pair {
            entry,
            precision: Precision::Name,
            target,
            sources,
        }]);
    }
    let tables = source.source_names(entry).await?;
    let precision = precision(
        entry.table.source.as_deref().unwrap_or_default(),
        &tables[0],
    );
    let case = LetterCase::between(source.pool.dialect(), target.pool.dialect());
    let mut by_target: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for table in tables {
        let name = target.target_name(template, &table, case).await?;
        by_target
            .entry(name)
            .or_default()
            .push(Relation::Table(table));
    }
    Ok(by_target
        .into_iter()
        .map(|(target, sources)| Pair {
            entry,
            precision,
            target,
            sources,
        })
        .collect())
}

/// The tables that an entry with this `source` would take.
pub async fn describe_matching(pool: &Pool, source: &str) -> Result<Vec<Table>> {
    let mut entry = Entry::default();
    entry.table.source = Some(source.to_owned());
    let mut catalog = Catalog::open(pool).await?;
    let mut tables = Vec::new();
    for name in catalog.source_names(&entry).await? {
        tables.extend(catalog.describe(&name).await?);
    }
    catalog.close();
    Ok(tables)
}

/// `found` is one of the tables that `typed` selects. A table may be named like a pattern.
fn precision(typed: &str, found: &TableName) -> Precision {
    let of_part = |typed: &str, found: &str| {
        if !names::is_pattern(typed) || matches!(names::find(typed, [found]), Ok(Some(_))) {
            Precision::Name
        } else if listed(typed).is_empty() {
            Precision::Wildcard
        } else {
            Precision::List
        }
    };
    let (schema, name) = names::split_schema(typed);
    of_part(name, &found.name)
        .min(schema.map_or(Precision::Name, |schema| of_part(schema, &found.schema)))
}

impl Catalog {
    pub async fn open(pool: &Pool) -> Result<Self> {
        Ok(Catalog {
            pool: pool.clone(),
            connection: pool.get().await?,
            former_names: Vec::new(),
            schemas: Default::default(),
            tables: Default::default(),
            read_ahead: Default::default(),
            planned: Default::default(),
            families: Default::default(),
        })
    }

    pub fn close(self) {
        self.connection.release();
    }

    /// Describes tables before they are asked for, so that both databases can work at the same
    /// time.
    pub async fn read_ahead(&mut self, tables: BTreeSet<&TableName>) {
        for table in tables {
            let found = self.describe(table).await;
            let is_cut_off = found
                .as_ref()
                .is_err_and(|error| error.reason.is_transient());
            self.read_ahead.insert(table.clone(), found);
            if is_cut_off {
                break;
            }
        }
    }

    /// `None` unless it was read ahead, with success.
    pub fn peek(&self, table: &TableName) -> Option<&Table> {
        self.read_ahead.get(table)?.as_ref().ok()?.as_ref()
    }

    /// Of the tables that were read ahead.
    pub fn families(&self) -> BTreeMap<TableName, Family> {
        let tables = self.read_ahead.values().flatten().flatten();
        tables
            .map(|table| (table.name.clone(), table.family.clone()))
            .collect()
    }

    /// From now on these tables stand for these members only: in descriptions, and in all SQL on
    /// this side.
    pub fn narrow(&mut self, families: BTreeMap<TableName, Family>) {
        if let Some(dialect) = self.pool.dialect().sql() {
            for (table, family) in &families {
                dialect.set_family(table, family);
            }
        }
        self.families = families;
    }

    pub async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        let mut found = match self.read_ahead.remove(name) {
            Some(found) => found?,
            None => {
                let described = self.connection.describe(name).await;
                described.map_err(|error| error.at(format_args!("{} {name}", self.pool.role())))?
            }
        };
        if let (Some(table), Some(family)) = (&mut found, self.families.get(name)) {
            table.family = family.clone();
        }
        Ok(found)
    }

    pub async fn not_found(&mut self, table: &TableName) -> redoflow_core::Error {
        let role = self.pool.role();
        let user = self.pool.server().user.clone();
        let hint = match self.tables(&table.schema).await {
            Ok(tables) => names::hint(&table.name, tables.iter().map(|(name, _)| name.as_str())),
            Err(error) => return error,
        };
        error!(
            TableNotFound,
            "the {role} has no table {table}, or {user} has no right to see it{hint}"
        )
    }

    async fn schemas(&mut self) -> Result<impl Iterator<Item = &str> + Clone> {
        if self.schemas.is_none() {
            self.schemas = Some(self.connection.schemas().await?);
        }
        Ok(self.schemas.iter().flatten().map(String::as_str))
    }

    async fn tables(&mut self, schema: &str) -> Result<&[(String, TableKind)]> {
        if !self.tables.contains_key(schema) {
            self.tables
                .insert(schema.to_owned(), self.connection.tables(schema).await?);
        }
        Ok(&self.tables[schema])
    }

    /// The table or view that a query means by this name, if there is one.
    pub async fn find_table(
        &mut self,
        schema: Option<&str>,
        name: &str,
    ) -> Result<Option<TableName>> {
        let schema = match schema {
            Some(typed) => names::find(typed, self.schemas().await?)
                .unwrap_or_default()
                .map(str::to_owned),
            None => Some(self.pool.server().default_schema.clone()),
        };
        let Some(schema) = schema else {
            return Ok(None);
        };
        let known = self
            .tables(&schema)
            .await?
            .iter()
            .map(|(name, _)| name.as_str());
        Ok(names::find(name, known)
            .unwrap_or_default()
            .map(|name| TableName::new(&schema, name)))
    }

    async fn source_names(&mut self, entry: &Entry) -> Result<Vec<TableName>> {
        let typed = entry.table.source.as_deref().unwrap_or_default();
        let (schema, name) = names::split_schema(typed);
        let schemas = match schema {
            None => vec![self.pool.server().default_schema.clone()],
            Some(schema) => {
                let known = self.schemas().await?;
                let found = select(schema, known.clone(), known.clone())?;
                if found.is_empty() {
                    bail!(
                        TableNotFound,
                        "the source has no schema {schema}{}",
                        names::hint(schema, known)
                    );
                }
                found
            }
        };
        let mut found = Vec::new();
        for schema in &schemas {
            let tables = self.tables(schema).await?;
            let ordinary = tables
                .iter()
                .filter(|(name, kind)| *kind == TableKind::Table && !is_ours(name));
            let all = tables.iter().map(|(name, _)| name.as_str());
            let selected = select(name, all, ordinary.map(|(name, _)| name.as_str()))?;
            found.extend(
                selected
                    .into_iter()
                    .map(|name| TableName::new(schema, name)),
            );
            if names::is_pattern(name) && listed(name).is_empty() && !self.former_names.is_empty() {
                let matches = matcher(name)?;
                let is_gone = |it: &&TableName| {
                    it.schema == *schema && matches(&it.name) && !found.contains(it)
                };
                let gone: Vec<TableName> =
                    self.former_names.iter().filter(is_gone).cloned().collect();
                found.extend(gone);
            }
        }
        let is_missing = |name: &String| {
            !found
                .iter()
                .any(|table| names::same_but_for_case(&table.name, name))
        };
        if let Some(missing) = listed(name).into_iter().find(is_missing) {
            return Err(self
                .not_found(&TableName::new(&schemas[0], self.new_name(&missing)))
                .await);
        }
        if found.is_empty() {
            // A name may resolve without being listed, as a public synonym does.
            let name = TableName::new(&schemas[0], self.new_name(name));
            match self.describe(&name).await? {
                Some(_) => found.push(name),
                None => return Err(self.not_found(&name).await),
            }
        }
        for pattern in &entry.table.exclude {
            let (schema, name) = names::split_schema(pattern);
            let schema = matcher(schema.unwrap_or("*"))?;
            let name = matcher(name)?;
            found.retain(|table| !(schema(&table.schema) && name(&table.name)));
        }
        if found.is_empty() {
            bail!(TableNotFound, "`exclude` leaves nothing of {typed}");
        }
        found.sort();
        Ok(found)
    }

    /// The table that `template` names for `source`: an existing one, else the name to create.
    async fn target_name(
        &mut self,
        template: &str,
        source: &TableName,
        case: LetterCase,
    ) -> Result<TableName> {
        let (schema, name) = names::split_schema(template);
        let pool = self.pool.clone();
        let dialect = pool.dialect();
        let keeps_case = |part: &str| {
            case == LetterCase::Kept && (part.contains("{table}") || part.contains("{schema}"))
        };
        let resolve = |part: &str, known: &mut dyn Iterator<Item = &str>| -> Result<String> {
            if let Some(exact) = names::unquote(part) {
                return Ok(fill(&exact, source, str::to_owned));
            }
            let name = fill(part, source, str::to_owned);
            let known = known.collect::<Vec<_>>();
            let created = match keeps_case(part) {
                // The text around the source's names is unquoted, so it takes the usual case.
                true => dialect
                    .created_name(&fill(part, source, |typed| dialect.usual_name(typed)), case),
                false => dialect.usual_name(&name),
            };
            Ok(names::find_unquoted(&name, known)?.map_or(created, str::to_owned))
        };
        let schema = match schema {
            Some(schema) => resolve(schema, &mut self.schemas().await?)?,
            None => pool.server().default_schema.clone(),
        };
        let existing = self.tables(&schema).await?;
        let resolved = resolve(name, &mut existing.iter().map(|(name, _)| name.as_str()))?;
        let exists = existing.iter().any(|(name, _)| *name == resolved);
        let table = TableName {
            schema,
            name: resolved,
        };
        if exists || names::unquote(name).is_some() {
            return Ok(table);
        }
        Ok(self.plan_table(table, keeps_case(name)))
    }

    /// Two spellings of a new table's name are one table, as they would be if it existed, unless
    /// the source has both.
    fn plan_table(&mut self, table: TableName, keeps_case: bool) -> TableName {
        let is_the_same = |(other, other_keeps_case): &&(TableName, bool)| {
            !(keeps_case && *other_keeps_case)
                && other.schema == table.schema
                && names::same_but_for_case(&other.name, &table.name)
        };
        if let Some((other, _)) = self.planned.iter().find(is_the_same) {
            return other.clone();
        }
        self.planned.push((table.clone(), keeps_case));
        table
    }

    fn new_name(&self, typed: &str) -> String {
        names::unquote(typed).unwrap_or_else(|| self.pool.dialect().usual_name(typed))
    }
}

/// Whether `entry` has a wildcard that would take a table of this name.
pub(crate) fn wildcard_selects(entry: &Entry, table: &TableName) -> bool {
    let matches = |pattern: &str| {
        let (schema, name) = names::split_schema(pattern);
        let is_match = |pattern, name| matcher(pattern).is_ok_and(|matches| matches(name));
        is_match(schema.unwrap_or("*"), &table.schema) && is_match(name, &table.name)
    };
    let typed = entry.table.source.as_deref().unwrap_or_default();
    let name = names::split_schema(typed).1;
    let is_excluded = entry.table.exclude.iter().any(|pattern| matches(pattern));
    names::is_pattern(name) && listed(name).is_empty() && matches(typed) && !is_excluded
}

fn is_ours(table: &str) -> bool {
    let name = table.to_ascii_lowercase();
    let is_own = |kind: &str| {
        [
            "state", "rejects", "discards", "writers", "claims", "moves", "schema", "undo",
            "outcomes",
        ]
        .contains(&kind)
            || kind.starts_with("stage_")
    };
    name.strip_prefix("redoflow_").is_some_and(is_own)
}

/// The one of `all` that `typed` names, or else those of `matchable` that it matches as a pattern.
fn select<'a>(
    typed: &str,
    all: impl Iterator<Item = &'a str> + Clone,
    matchable: impl Iterator<Item = &'a str>,
) -> Result<Vec<String>> {
    if let Some(name) = names::find(typed, all.clone())? {
        return Ok(vec![name.to_owned()]);
    }
    let matches = matcher(typed)?;
    let candidates: Vec<&str> = if listed(typed).is_empty() {
        matchable.collect()
    } else {
        all.collect()
    };
    Ok(candidates
        .into_iter()
        .filter(|name| matches(name))
        .map(str::to_owned)
        .collect())
}

/// The names that a pattern such as `SCAN_{00,OLD}` spells out, each of which must exist. One with
/// a wildcard has none.
fn listed(typed: &str) -> Vec<String> {
    let parts: Vec<&str> = typed.split(['{', '}']).collect();
    match parts[..] {
        [before, choices, after] if !typed.contains(['*', '?', '[', '"', '`']) => choices
            .split(',')
            .map(|choice| format!("{before}{choice}{after}"))
            .collect(),
        _ => Vec::new(),
    }
}

type Matcher = Box<dyn Fn(&str) -> bool + Send>;

fn matcher(typed: &str) -> Result<Matcher> {
    if let Some(exact) = names::unquote(typed) {
        return Ok(Box::new(move |name| name == exact));
    }
    let glob = GlobBuilder::new(&typed.to_lowercase())
        .backslash_escape(false)
        .empty_alternates(true)
        .build();
    let glob = glob
        .map_err(|cause| error!(InvalidSpec, "{typed} is not a pattern: {}", cause.kind()))?
        .compile_matcher();
    Ok(Box::new(move |name| glob.is_match(name.to_lowercase())))
}

/// `template` with the names of `source` in it, and the text between them as `spell` gives it.
fn fill(template: &str, source: &TableName, spell: impl Fn(&str) -> String) -> String {
    let with_schema =
        |piece: &str| Vec::from_iter(piece.split("{schema}").map(&spell)).join(&source.schema);
    Vec::from_iter(template.split("{table}").map(with_schema)).join(&source.name)
}

//! Gives a column the type that it has in another PostgreSQL database, and creates the types that
//! this one lacks.
//!
//! A created domain gets its checks and its default only where a created table does.

use futures::future::BoxFuture;
use redoflow_core::data::{Column, Twin, Type};
use redoflow_core::db::{Connection, Query};
use redoflow_core::{Reason, Result, error};
use serde::Deserialize;

use super::dialect::string;
use super::schema::needs;

/// The comment on a type that we created. Only such a type follows its source's new labels and
/// fields.
const OURS: &str = "created by redoflow";

/// A collation's qualified name, or NULL where it is that of the type.
macro_rules! collation {
    ($own:literal, $type:literal) => {
        concat!(
            "(SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = ",
            $own,
            " AND oid <> (SELECT typcollation FROM pg_type plain WHERE plain.oid = ",
            $type,
            "))"
        )
    };
}
pub(super) use collation;

const TYPE: &str = concat!(
    "SELECT json_build_object(
         'schema', (SELECT nspname FROM pg_namespace WHERE oid = typnamespace), 'name', typname, 'kind', typtype,
         'is_built_in', t.oid < 16384, 'comment', obj_description(t.oid, 'pg_type'),
         'is_of_a_table', EXISTS (SELECT FROM pg_class WHERE oid = typrelid AND relkind <> 'c'),
         'extension', (SELECT extname FROM pg_depend JOIN pg_extension x ON x.oid = refobjid
                       WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e'),
         'labels', ARRAY (SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
         'parts', ARRAY (SELECT json_build_object('name', name, 'declared', format_type(id, modifier), 'collation', ",
    collation!("collation_id", "id"),
    ") FROM (SELECT 0, '', typbasetype, typtypmod, t.typcollation WHERE typtype = 'd'
             UNION ALL SELECT 0, '', rngsubtype, -1, rngcollation FROM pg_range WHERE rngtypid = t.oid
             UNION ALL SELECT attnum, attname, atttypid, atttypmod, attcollation FROM pg_attribute
                       WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
            ) parts (place, name, id, modifier, collation_id) ORDER BY place))
     FROM pg_type t WHERE t.oid = "
);

/// The column that holds an ICU locale has had three names.
const COLLATION: &str = "SELECT json_build_object('name', collname, 'is_icu', collprovider = 'i',
         'is_deterministic', collisdeterministic,
         'locale', coalesce(to_json(c) ->> 'colllocale', to_json(c) ->> 'colliculocale', collcollate::text, ''))
     FROM pg_collation c WHERE collencoding IN (-1, pg_char_to_encoding(getdatabaseencoding()))
       AND format('%s.%I', collnamespace::regnamespace, collname)";

#[derive(Deserialize)]
struct Described {
    schema: String,
    name: String,
    /// `pg_type.typtype`.
    kind: char,
    is_built_in: bool,
    is_of_a_table: bool,
    comment: Option<String>,
    extension: Option<String>,
    labels: Vec<String>,
    /// A domain's base, a range's subtype, or a composite's fields.
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    name: String,
    declared: String,
    collation: Option<String>,
}

#[derive(Deserialize)]
struct Collation {
    name: String,
    is_icu: bool,
    is_deterministic: bool,
    locale: String,
}

/// New types go into `schema`. `None` if the target neither has the type nor can be given it.
pub async fn find(
    source: &mut dyn Connection,
    target: &mut dyn Connection,
    column: &Column,
    schema: &str,
) -> Result<Option<Twin>> {
    let is_everywhere = match column.ty {
        // Before version 15 the scale must lie between 0 and the precision.
        Type::Decimal { precision, scale } => (0..=precision as i16).contains(&scale),
        ty => ty != Type::Other,
    };
    let mut builder = Builder {
        source,
        target,
        schema,
        twin: Twin::default(),
    };
    let declared = match is_everywhere && !column.custom_type {
        true => Some(column.declared.clone()),
        false => builder.type_name(&column.declared).await?,
    };
    let Some(declared) = declared else {
        return Ok(None);
    };
    let attributes = builder.collate_clause(column.collation.as_deref()).await?;
    Ok(Some(Twin {
        declared,
        attributes,
        ..builder.twin
    }))
}

struct Builder<'a> {
    source: &'a mut dyn Connection,
    target: &'a mut dyn Connection,
    schema: &'a str,
    twin: Twin,
}

impl Builder<'_> {
    /// The target's spelling of the type that the source spells as `declared`.
    fn type_name<'a>(&'a mut self, declared: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            if let Some(element) = declared.strip_suffix("[]") {
                return Ok(self.type_name(element).await?.map(|element| element + "[]"));
            }
            let Some(original) = describe(self.source, declared).await? else {
                return Ok(None);
            };
            if original.is_built_in {
                // These name objects of their own database, or take no input.
                let is_local = original.name.starts_with("reg")
                    || matches!(&*original.name, "aclitem" | "pg_node_tree");
                let is_portable = original.kind != 'p' && !is_local;
                let is_known = is_portable && describe(self.target, declared).await?.is_some();
                return Ok(is_known.then(|| declared.to_owned()));
            }
            let modifier = declared
                .rfind('(')
                .filter(|_| declared.ends_with(')'))
                .map_or("", |at| &declared[at..]);
            let name = match &original.extension {
                Some(extension) => self.extension_type(extension, &original.name).await?,
                None => self.own_type(&original).await?,
            };
            Ok(name.map(|name| name + modifier))
        })
    }

    async fn extension_type(&mut self, extension: &str, name: &str) -> Result<Option<String>> {
        let installed = format!(
            "SELECT to_json(nspname) FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = {}",
            string(extension)
        );
        if let Some(schema) = ask::<String>(self.target, installed).await? {
            return Ok(Some(qualified(&schema, name)));
        }
        // An extension's operators work only on the search path, so that is where it goes.
        let installable = format!(
            "SELECT to_json(current_schema()) FROM pg_available_extension_versions v
             JOIN pg_available_extensions e ON e.name = v.name AND e.default_version = v.version
             WHERE v.name = {} AND v.schema IS NULL AND v.requires IS NULL
               AND (current_setting('is_superuser')::bool
                    OR (to_json(v) ->> 'trusted')::bool AND has_database_privilege(current_database(), 'CREATE'))",
            string(extension)
        );
        let Some(schema) = ask::<String>(self.target, installable).await? else {
            return Ok(None);
        };
        self.create(format!(
            "CREATE EXTENSION IF NOT EXISTS {} SCHEMA {}",
            quote(extension),
            quote(&schema)
        ));
        Ok(Some(qualified(&schema, name)))
    }

    async fn own_type(&mut self, original: &Described) -> Result<Option<String>> {
        let name = qualified(self.schema, &original.name);
        let at_home = qualified(&original.schema, &original.name);
        if let Some(found) = describe(self.target, &name).await? {
            if found.comment.as_deref() == Some(OURS) && found.kind == original.kind {
                return Ok(self.extend(&name, &found, original).await?.then_some(name));
            }
            return Ok(found.holds(original).then_some(name));
        }
        if describe(self.target, &at_home)
            .await?
            .is_some_and(|found| found.holds(original))
        {
            return Ok(Some(at_home));
        }
        let mut parts = Vec::new();
        for part in &original.parts {
            let Some(definition) = self.part_type(part).await? else {
                return Ok(None);
            };
            parts.push((quote(&part.name), definition));
        }
        let labels: Vec<_> = original.labels.iter().map(|label| string(label)).collect();
        let create = match (original.kind, &parts[..]) {
            ('e', _) => format!("CREATE TYPE {name} AS ENUM ({})", labels.join(", ")),
            ('d', [(_, (base, collate))]) => format!("CREATE DOMAIN {name} AS {base}{collate}"),
            ('r', [(_, (subtype, collate))]) => {
                let collation = collate.replacen(" COLLATE ", ", COLLATION = ", 1);
                format!("CREATE TYPE {name} AS RANGE (SUBTYPE = {subtype}{collation})")
            }
            // The type of a table's rows would take the name of that table.
            ('c', _) if !original.is_of_a_table => {
                let fields: Vec<_> = parts
                    .iter()
                    .map(|(name, (ty, collate))| format!("{name} {ty}{collate}"))
                    .collect();
                format!("CREATE TYPE {name} AS ({})", fields.join(", "))
            }
            _ => return Ok(None),
        };
        let rules = match original.kind {
            'd' => self.domain_rules(&at_home).await?,
            _ => String::new(),
        };
        let mark = format!("COMMENT ON TYPE {name} IS '{OURS}'");
        self.twin.creations.push(format!("{create}; {mark}"));
        let with_rules = format!("{create}{rules}; {mark}");
        self.twin.creations_with_rules.push(with_rules);
        Ok(Some(name))
    }

    fn create(&mut self, statement: String) {
        self.twin.creations_with_rules.push(statement.clone());
        self.twin.creations.push(statement);
    }

    /// The source's default, NOT NULL and checks, as far as they use only what is built in.
    async fn domain_rules(&mut self, domain: &str) -> Result<String> {
        let sql = format!(
            "SELECT to_json(concat(
                 CASE WHEN NOT EXISTS ({} AND refobjid <> typbasetype)
                      THEN ' DEFAULT ' || pg_get_expr(typdefaultbin, 0) END,
                 CASE WHEN typnotnull THEN ' NOT NULL' END,
                 (SELECT string_agg(format(' CONSTRAINT %I %s', conname, pg_get_constraintdef(k.oid)),
                                    '' ORDER BY conname)
                  FROM pg_constraint k WHERE contypid = t.oid AND contype = 'c' AND convalidated
                                         AND NOT EXISTS ({}))))
             FROM pg_type t WHERE t.oid = to_regtype({})",
            needs("pg_type", "t.oid"),
            needs("pg_constraint", "k.oid"),
            string(domain)
        );
        Ok(ask(self.source, sql).await?.unwrap_or_default())
    }

    /// Adds the labels and fields that the source has gained. False if a field's type cannot be
    /// had.
    async fn extend(
        &mut self,
        name: &str,
        found: &Described,
        original: &Described,
    ) -> Result<bool> {
        for (place, label) in original
            .labels
            .iter()
            .enumerate()
            .filter(|(_, label)| !found.labels.contains(label))
        {
            let position = match (place, found.labels.first()) {
                (0, None) => String::new(),
                (0, Some(first)) => format!(" BEFORE {}", string(first)),
                _ => format!(" AFTER {}", string(&original.labels[place - 1])),
            };
            self.twin.extensions.push(format!(
                "ALTER TYPE {name} ADD VALUE IF NOT EXISTS {}{position}",
                string(label)
            ));
        }
        for (place, part) in original.parts.iter().enumerate() {
            let created_before = self.twin.creations.len();
            let Some((ty, collate)) = self.part_type(part).await? else {
                return Ok(false);
            };
            if place >= found.parts.len() {
                self.twin.creations_with_rules.truncate(created_before);
                self.twin
                    .extensions
                    .extend(self.twin.creations.drain(created_before..));
                self.twin.extensions.push(format!(
                    "ALTER TYPE {name} ADD ATTRIBUTE {} {ty}{collate}",
                    quote(&part.name)
                ));
            }
        }
        Ok(true)
    }

    async fn part_type(&mut self, part: &Part) -> Result<Option<(String, String)>> {
        let Some(ty) = self.type_name(&part.declared).await? else {
            return Ok(None);
        };
        Ok(Some((
            ty,
            self.collate_clause(part.collation.as_deref()).await?,
        )))
    }

    /// Empty where the target cannot have the collation. Its default one holds the same texts.
    async fn collate_clause(&mut self, collation: Option<&str>) -> Result<String> {
        let Some(collation) = collation else {
            return Ok(String::new());
        };
        let named = |name: &str| format!("{COLLATION} = {}", string(name));
        if ask::<Collation>(self.target, named(collation))
            .await?
            .is_some()
        {
            return Ok(format!(" COLLATE {collation}"));
        }
        let Some(original) = ask::<Collation>(self.source, named(collation)).await? else {
            return Ok(String::new());
        };
        let has_icu = "SELECT to_json(true) FROM pg_collation WHERE collprovider = 'i' \
                       AND getdatabaseencoding() <> 'SQL_ASCII' LIMIT 1";
        if !original.is_icu || ask::<bool>(self.target, has_icu.into()).await?.is_none() {
            return Ok(String::new());
        }
        let name = qualified(self.schema, &original.name);
        self.create(format!(
            "CREATE COLLATION IF NOT EXISTS {name} (provider = icu, locale = {}, deterministic = {})",
            string(&original.locale),
            original.is_deterministic
        ));
        Ok(format!(" COLLATE {name}"))
    }
}

impl Described {
    /// Whether this type, which someone else made, is the same as `original` or has more labels.
    fn holds(&self, original: &Described) -> bool {
        let unqualified = |part: &Part| {
            let bare_type = part.declared.rsplit('.').next().unwrap_or_default();
            (part.name.clone(), bare_type.to_owned())
        };
        self.kind == original.kind
            && original
                .labels
                .iter()
                .all(|label| self.labels.contains(label))
            && self
                .parts
                .iter()
                .map(unqualified)
                .eq(original.parts.iter().map(unqualified))
    }
}

async fn describe(connection: &mut dyn Connection, declared: &str) -> Result<Option<Described>> {
    match ask(
        connection,
        format!("{TYPE} to_regtype({})", string(declared)),
    )
    .await
    {
        // The modifier is not valid in this version, or the schema is not this user's to use.
        Err(error) if matches!(error.reason, Reason::SqlFailed | Reason::PermissionDenied) => {
            Ok(None)
        }
        outcome => outcome,
    }
}

/// Runs a query that yields at most one JSON document.
async fn ask<T: serde::de::DeserializeOwned>(
    connection: &mut dyn Connection,
    sql: String,
) -> Result<Option<T>> {
    let rows = connection
        .fetch(&Query::new(sql, vec![Column::new("answer", Type::Json)]))
        .await?;
    let answer = rows.rows().next().and_then(|row| row.get(0).as_str());
    answer
        .map(serde_json::from_str)
        .transpose()
        .map_err(|cause| error!(InternalError, "the catalog's answer: {cause}"))
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", quote(schema), quote(name))
}

/// See [`redoflow_core::db::Types::holds_more`]. It knows arrays, and the types whose modifier is a
/// size.
pub fn holds_more(wider: &Column, current: &Column) -> bool {
    const LADDERS: [&[&str]; 3] = [
        &["smallint[]", "integer[]", "bigint[]", "numeric[]"],
        &["real[]", "double precision[]"],
        &["character varying[]", "text[]"],
    ];
    let (current_name, current_sizes) = sizes(&current.declared);
    let (name, sizes) = sizes(&wider.declared);
    let climbs = |ladder: &&[&str]| {
        let step = |name: &str| ladder.iter().position(|step| *step == name);
        step(&current_name).is_some() && step(&name) > step(&current_name)
    };
    match (&sizes[..], &current_sizes[..]) {
        _ if wider.ty != Type::Other || current.ty != Type::Other => false,
        _ if name != current_name => sizes.is_empty() && LADDERS.iter().any(climbs),
        // These have exactly their size.
        _ if matches!(name.trim_end_matches("[]"), "bit" | "character") => false,
        ([], [_, ..]) => true,
        ([size], [current]) => size > current,
        ([precision, scale], [old_precision, old_scale]) => {
            sizes != current_sizes
                && scale >= old_scale
                && precision - scale >= old_precision - old_scale
        }
        _ => false,
    }
}

/// The type without its modifier, and the numbers in that.
fn sizes(declared: &str) -> (String, Vec<i32>) {
    match declared.split(['(', ')']).collect::<Vec<_>>()[..] {
        [before, modifier, after] => (
            format!("{before}{after}"),
            modifier
                .split(',')
                .filter_map(|size| size.parse().ok())
                .collect(),
        ),
        _ => (declared.to_owned(), Vec::new()),
    }
}

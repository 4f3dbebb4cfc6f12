//! What the catalog shows of a streamed table. The log has no DDL, so these are read again and
//! again. No query here takes a lock on a user's table.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::db::{Table, TableName};
use tokio_postgres::Row;

use crate::link::Link;

/// `coverage` names the catalog rows through which the member is published. Each is made anew if it
/// is taken out and put back.
///
/// ATTACH and INHERIT write a new version of each column's row. So a column that still has the
/// version with which the table was made shows that it has been a member from the start.
const MEMBERS: &str = "
    WITH RECURSIVE
        family (root, oid) AS (
            SELECT id, id FROM unnest($1::oid[]) id
            UNION SELECT root, inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid),
        publication AS (
            SELECT oid, xmin, (to_jsonb(p) ->> 'pubviaroot')::bool AS goes_by_root FROM pg_publication p WHERE pubname = $2::text)
    SELECT root, c.oid, nspname::text, relname::text, relkind::text, relpersistence <> 'p' AS is_unlogged, relfilenode,
           reltoastrelid <> 0 AS has_toast, relreplident = 'f' AS is_full, pg_has_role(relowner, 'USAGE') AS is_owned,
           ARRAY (SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
                  WHERE indrelid = c.oid AND indisvalid AND indimmediate
                    AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
                  ORDER BY attname) AS identity,
           EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indisvalid AND indimmediate) AS has_primary_key,
           ARRAY (SELECT indexrelid FROM pg_index WHERE indrelid = c.oid AND indisunique ORDER BY 1) AS unique_indexes,
           EXISTS (SELECT FROM pg_publication_rel JOIN publication p ON prpubid = p.oid WHERE prrelid = c.oid) AS is_listed,
           relispartition AND EXISTS (SELECT FROM publication WHERE goes_by_root) AS goes_by_root,
           concat_ws(' ',
               (SELECT xmin FROM publication),
               (SELECT string_agg(xmin::text, ',' ORDER BY inhrelid, inhparent) FROM pg_inherits WHERE inhrelid = ANY (lineage)),
               coalesce(
                   (SELECT r.oid::text FROM pg_publication_rel r JOIN publication p ON prpubid = p.oid
                    WHERE prrelid = ANY (lineage) ORDER BY array_position(lineage, prrelid) DESC LIMIT 1),
                   (SELECT string_agg(version, ',' ORDER BY version) FROM (
                        SELECT d.xmin::text FROM pg_depend d JOIN publication p ON refobjid = p.oid
                        WHERE refclassid = 'pg_publication'::regclass AND classid <> 'pg_publication_rel'::regclass
                        UNION ALL
                        SELECT xmin::text FROM pg_depend
                        WHERE classid = 'pg_class'::regclass AND objid = ANY (lineage) AND refclassid = 'pg_namespace'::regclass
                    ) of_schemas (version)))) AS coverage,
           c.oid <> root AND EXISTS (
               SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
               WHERE attrelid = c.oid AND system.attnum = -1 AND own.attinhcount > 0
                 AND own.xmin = system.xmin AND own.cmin = system.cmin) AS is_native,
           ARRAY (SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND atthasmissing ORDER BY attnum) AS filled_columns,
           ARRAY (SELECT CASE WHEN NOT attisdropped AND attgenerated = '' THEN attname::text END FROM pg_attribute
                  WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum) AS places,
           EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v') AS has_virtual_column
    FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace,
         LATERAL (SELECT c.oid || ARRAY (SELECT relid::oid FROM pg_partition_ancestors(c.oid)) OFFSET 0) ancestors (lineage)
    ORDER BY root, c.oid <> root, c.oid";

/// `parts` changes with the labels and attributes of the types within the column's type.
const COLUMNS: &str = "
    SELECT attrelid, attnum, attname::text, format_type(atttypid, atttypmod) AS declared, a.xmin::text AS version,
           attgenerated <> '' AS is_generated, attlen = -1 AS may_be_large,
           CASE WHEN atttypid < 16384 THEN '' ELSE (
               WITH RECURSIVE parts (oid) AS (
                   SELECT a.atttypid
                   UNION
                   SELECT part FROM parts JOIN pg_type t USING (oid), LATERAL (
                       VALUES (typelem), (typbasetype)
                       UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
                       UNION ALL SELECT f.atttypid FROM pg_attribute f WHERE f.attrelid = typrelid) within (part)
                   WHERE part >= 16384)
               SELECT left(md5(concat(
                   (SELECT string_agg(e.xmin::text || quote_literal(enumlabel), ',' ORDER BY e.oid) FROM parts JOIN pg_enum e ON enumtypid = parts.oid),
                   (SELECT string_agg(f.attnum || ':' || f.atttypid, ',' ORDER BY f.attrelid, f.attnum)
                    FROM parts JOIN pg_type USING (oid) JOIN pg_attribute f ON f.attrelid = typrelid))), 12)) END AS parts
    FROM pg_attribute a WHERE attrelid = ANY ($1::oid[]) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum";

const TABLE_LIST: &str = "
    SELECT concat(count(*), ' ', sum(hashtextextended(concat_ws(' ', c.oid, nspname, relname, relispartition), 0)))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND relpersistence <> 't'";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// The table itself, and then its partitions or children at any depth.
    pub members: Vec<Member>,
    pub columns: Vec<ColumnFacts>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: u32,
    pub name: TableName,
    /// The letter of `pg_class.relkind`.
    kind: String,
    pub is_unlogged: bool,
    pub file: u32,
    has_toast: bool,
    /// The columns that the log has of an old row. `None` for all.
    pub identity: Option<Vec<String>>,
    pub has_primary_key: bool,
    pub unique_indexes: Vec<u32>,
    pub is_owned: bool,
    /// The publication names it.
    pub is_listed: bool,
    /// Its changes may be sent as its parent's, and a TRUNCATE of it alone not at all.
    pub goes_by_root: bool,
    pub coverage: String,
    /// It was made as a member, and so has never had a row outside the table.
    pub is_native: bool,
    /// Those that were added with a default, which older rows do not store.
    pub filled_columns: Vec<String>,
    /// The name of each column that it has ever had, in order. `None` for one that is dropped or
    /// generated, which the log may or may not have.
    pub places: Vec<Option<String>>,
    has_virtual_column: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnFacts {
    pub number: i16,
    pub name: String,
    declared: String,
    /// Any ALTER COLUMN changes it.
    pub version: String,
    pub parts: String,
    pub is_generated: bool,
    may_be_large: bool,
}

/// Those of the tables that are still there.
pub async fn read(link: &Link, ids: &[u32], publication: &str) -> Result<BTreeMap<u32, Facts>> {
    let mut found = BTreeMap::<u32, Facts>::new();
    for row in link.rows(MEMBERS, &[&ids, &publication]).await? {
        found
            .entry(row.get("root"))
            .or_default()
            .members
            .push(member(&row));
    }
    for row in link.rows(COLUMNS, &[&ids]).await? {
        if let Some(facts) = found.get_mut(&row.get("attrelid")) {
            facts.columns.push(column(&row));
        }
    }
    Ok(found)
}

/// A text that changes when any table is made, dropped or renamed.
pub async fn table_list(link: &Link) -> Result<String> {
    Ok(link.rows(TABLE_LIST, &[]).await?[0].get(0))
}

fn member(row: &Row) -> Member {
    let is_full: bool = row.get("is_full");
    Member {
        id: row.get("oid"),
        name: TableName {
            schema: row.get("nspname"),
            name: row.get("relname"),
        },
        kind: row.get("relkind"),
        is_unlogged: row.get("is_unlogged"),
        file: row.get("relfilenode"),
        has_toast: row.get("has_toast"),
        identity: (!is_full).then(|| row.get("identity")),
        has_primary_key: row.get("has_primary_key"),
        unique_indexes: row.get("unique_indexes"),
        is_owned: row.get("is_owned"),
        is_listed: row.get("is_listed"),
        goes_by_root: row.get("goes_by_root"),
        coverage: row.get("coverage"),
        is_native: row.get("is_native"),
        filled_columns: row.get("filled_columns"),
        places: row.get("places"),
        has_virtual_column: row.get("has_virtual_column"),
    }
}

fn column(row: &Row) -> ColumnFacts {
    ColumnFacts {
        number: row.get("attnum"),
        name: row.get("attname"),
        declared: row.get("declared"),
        version: row.get("version"),
        parts: row.get("parts"),
        is_generated: row.get("is_generated"),
        may_be_large: row.get("may_be_large"),
    }
}

impl Member {
    pub fn stores_rows(&self) -> bool {
        self.kind == "r"
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind == "p"
    }

    /// The server refuses its updates and deletes once it is published.
    pub fn lacks_identity(&self) -> bool {
        let is_empty = self.identity.as_ref().is_some_and(Vec::is_empty);
        self.stores_rows() && is_empty || self.has_virtual_identity()
    }

    /// No publication can send a virtual column, and the whole identity must be sent.
    pub fn has_virtual_identity(&self) -> bool {
        self.stores_rows() && self.identity.is_none() && self.has_virtual_column
    }
}

impl Facts {
    pub fn root(&self) -> &Member {
        &self.members[0]
    }

    /// The members that store rows.
    pub fn leaves(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| member.stores_rows())
    }

    /// See [`redoflow_core::db::Family::left_out`].
    #[must_use]
    pub fn without(mut self, left_out: &[String]) -> Facts {
        self.members
            .retain(|member| !left_out.contains(&member.id.to_string()));
        self
    }

    /// False if DDL has come between the two.
    pub fn describe(&self, table: &Table) -> bool {
        let columns = self.columns.iter().map(|it| (&it.name, &it.declared));
        let family = &table.family;
        columns.eq(table.columns.iter().map(|it| (&it.name, &it.declared)))
            && self.members.len() == 1 + family.members.len() + family.left_out.len()
    }

    /// The columns that every leaf logs of an old row. `None` for all.
    pub fn identity(&self) -> Option<Vec<String>> {
        let mut partial = self.leaves().filter_map(|leaf| leaf.identity.as_ref());
        let mut common = partial.next()?.clone();
        for other in partial {
            common.retain(|name| other.contains(name));
        }
        Some(common)
    }

    /// See [`redoflow_core::log::OldKeys::large`].
    pub fn large_and_left_out(&self) -> Vec<String> {
        let has_toast = self.leaves().any(|leaf| leaf.has_toast);
        let Some(identity) = self.identity().filter(|_| has_toast) else {
            return Vec::new();
        };
        let large = self.columns.iter().filter(|column| column.may_be_large);
        let names = large.map(|column| column.name.clone());
        names.filter(|name| !identity.contains(name)).collect()
    }

    /// See [`redoflow_core::log::Stored::partly_logged`].
    pub fn partly_logged(&self) -> Vec<String> {
        let large = self.large_and_left_out();
        let is_partly_logged = |column: &&ColumnFacts| {
            large.contains(&column.name) || column.is_generated || column.declared == "xml"
        };
        let columns = self.columns.iter().filter(is_partly_logged);
        columns.map(|column| column.name.clone()).collect()
    }

    /// What our own publication names for it. A new partition gets its parent's primary key, and can
    /// then be published from its first row on. Without one it must not be, or it could not be
    /// updated.
    pub fn to_be_listed(&self) -> Vec<&Member> {
        let root = self.root();
        let keyed_parent = Some(root).filter(|it| it.is_partitioned() && it.has_primary_key);
        keyed_parent.into_iter().chain(self.leaves()).collect()
    }
}

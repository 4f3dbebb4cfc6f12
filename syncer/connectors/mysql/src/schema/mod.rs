//! [`SchemaSql`] for MySQL and MariaDB.

mod defaults;
mod definition;
mod indexes;
mod partitions;
mod sequences;

use async_trait::async_trait;
use redoflow_core::Result;
use redoflow_core::data::{Column, Length, Type, Value};
use redoflow_core::db::schema::{
    Body, Counter, Definition, Features, Formula, Now, Object, Partition, Phrase, Reaction, Rule,
    RuleKind, SchemaSql, Sequence, Term, UsedName, standard, texts,
};
use redoflow_core::db::{Additions, Connection, Product, Spelling, Syntax, Table, TableName};

use crate::dialect::MysqlDialect;
use crate::{Flavor, portable_text, qualified, quote, sizes, types};

/// InnoDB has no SET DEFAULT.
const REACTIONS: [Reaction; 4] = [
    Reaction::NoAction,
    Reaction::Restrict,
    Reaction::Cascade,
    Reaction::SetNull,
];
const LONGEST_COLUMN_COMMENT: usize = 1024;
const LONGEST_TABLE_COMMENT: usize = 2048;

/// Of `SHOW CREATE TABLE`, which escapes with backslashes in any mode and has no string in `"`.
fn syntax() -> Syntax {
    let mut syntax = Syntax::candidates(Product::MySql)[0];
    syntax.ansi_quotes = true;
    syntax
}

impl MysqlDialect {
    /// For where only a plain string may stand. It ends at its last quote in either mode.
    fn plain_string(&self, text: &str) -> String {
        let text = text.replace('\'', "''");
        match self.has_backslash_escapes || text.contains("\\'") || text.ends_with('\\') {
            true => format!("'{}'", text.replace('\\', "\\\\")),
            false => format!("'{text}'"),
        }
    }

    /// MariaDB stores an expression as text, and spoils a string that it was given in hex.
    fn storable(&self, sql: &str) -> String {
        let is_needed = self.flavor == Flavor::MariaDb && self.has_backslash_escapes;
        let terms = Term::parse(sql, syntax()).filter(|_| is_needed && sql.contains("_utf8mb4 X'"));
        let Some(terms) = terms else {
            return sql.to_owned();
        };
        terms.rewrite(&|rest| {
            let literal = rest.strip("_utf8mb4")?.first()?.text();
            let digits = literal.strip_prefix("X'")?.strip_suffix('\'')?;
            let text = String::from_utf8(hex::decode(digits).ok()?).ok()?;
            Some((self.plain_string(&text).replace('\0', "\\0"), 2))
        })
    }
}

/// MySQL refuses `DEFAULT TIMESTAMP'...'`.
fn without_type(sql: &str) -> &str {
    let types = ["DATE", "TIME", "TIMESTAMP"].into_iter();
    let mut rests = types.filter_map(|ty| sql.strip_prefix(ty));
    rests.find(|rest| rest.starts_with('\'')).unwrap_or(sql)
}

/// The rights that a line of `SHOW GRANTS` gives on all of the schema.
fn rights_on<'a>(grant: &'a str, schema: &str) -> Option<std::str::Split<'a, &'static str>> {
    let (rights, rest) = grant.strip_prefix("GRANT ")?.split_once(" ON ")?;
    let (pattern, _) = rest.split_once(".* TO ")?;
    let name = pattern.trim_matches(['`', '"']).replace('\\', "");
    let covers = match name.strip_suffix('%') {
        Some(start) => schema.starts_with(start),
        None => pattern == "*" || name == schema,
    };
    covers.then(|| rights.split(", "))
}

#[async_trait]
impl SchemaSql for MysqlDialect {
    fn features(&self) -> Features {
        Features {
            language: match self.flavor {
                Flavor::MariaDb => "MariaDB",
                Flavor::MySql => "MySQL",
            },
            syntax: syntax(),
            adds_constraints: true,
            builds_indexes_together: false,
            partitions_are_tables: false,
            shares_index_names: false,
            shares_constraint_names: true,
            defers_references: false,
            defers_unique_keys: false,
            nulls_collide: false,
            checks_any_column: false,
            prefers_identity: true,
            overrides_identity: false,
            on_delete: &REACTIONS,
            on_update: &REACTIONS,
        }
    }

    async fn language(&self, session: &mut dyn Connection) -> Result<&'static str> {
        let version = texts(session, "SELECT VERSION()").await?.pop();
        let [version] = version.unwrap_or_default();
        Ok(MysqlDialect::new(Flavor::of(&version), None)
            .features()
            .language)
    }

    async fn definition(&self, session: &mut dyn Connection, table: &Table) -> Result<Definition> {
        definition::read(session, table).await
    }

    async fn objects(&self, session: &mut dyn Connection, schema: &str) -> Result<Vec<Object>> {
        let schema = portable_text(schema);
        let mut objects = Vec::new();
        for sql in [
            "'view', table_name FROM information_schema.views WHERE table_schema",
            "routine_type, routine_name FROM information_schema.routines WHERE routine_schema",
            "'event', event_name FROM information_schema.events WHERE event_schema",
        ] {
            for [kind, name] in texts(session, format!("SELECT {sql} = {schema}")).await? {
                objects.push(Object::new(kind.to_lowercase(), name));
            }
        }
        Ok(objects)
    }

    async fn unseen_kinds(
        &self,
        session: &mut dyn Connection,
        schema: &str,
    ) -> Result<Vec<&'static str>> {
        let grants = texts(session, "SHOW GRANTS").await?;
        let rights = grants.iter().filter_map(|[it]| rights_on(it, schema));
        let rights = Vec::from_iter(rights.flatten());
        if rights.contains(&"ALL PRIVILEGES") {
            return Ok(Vec::new());
        }
        let kinds = [
            ("TRIGGER", "triggers"),
            ("EXECUTE", "routines"),
            ("EVENT", "events"),
        ];
        let unseen = kinds.into_iter().filter(|it| !rights.contains(&it.0));
        Ok(unseen.map(|it| it.1).collect())
    }

    async fn used_names(
        &self,
        session: &mut dyn Connection,
        schema: &str,
    ) -> Result<Vec<UsedName>> {
        let schema = portable_text(schema);
        let indexes = format!(
            "SELECT DISTINCT index_name, table_name, 'Y' FROM information_schema.statistics \
             WHERE table_schema = {schema}"
        );
        let constraints = format!(
            "SELECT constraint_name, table_name, 'N' FROM information_schema.table_constraints \
             WHERE table_schema = {schema} AND constraint_type IN ('CHECK', 'FOREIGN KEY')"
        );
        let mut names = UsedName::read(session, indexes).await?;
        names.extend(UsedName::read(session, constraints).await?);
        Ok(names)
    }

    async fn counters(&self, session: &mut dyn Connection, table: &Table) -> Result<Vec<Counter>> {
        sequences::counters(session, table).await
    }

    async fn sequences(&self, session: &mut dyn Connection, schema: &str) -> Result<Vec<Sequence>> {
        sequences::of_schema(session, schema).await
    }

    async fn advance(
        &self,
        session: &mut dyn Connection,
        sequence: &Sequence,
        value: i128,
    ) -> Result<()> {
        let statement = sequences::advance(sequence, value);
        session.execute(&statement, &[]).await.map(drop)
    }

    fn read_clock(&self, sql: &str) -> Option<Now> {
        let name = sql.trim_matches(|character: char| "()0123456".contains(character));
        match name.to_ascii_lowercase().as_str() {
            "current_timestamp" | "now" => Some(Now::LOCAL),
            "curdate" => Some(Now::TODAY),
            "utc_timestamp" => Some(Now::UTC),
            _ => None,
        }
    }

    fn clock(&self, now: Now, column: &Column) -> Option<String> {
        Some(match (column.ty, now.is_utc) {
            (Type::Date, true) => "UTC_DATE()".into(),
            (_, false) if now.is_date || column.ty == Type::Date => "CURDATE()".into(),
            (Type::Timestamp { digits }, true) => format!("UTC_TIMESTAMP({digits})"),
            (Type::Timestamp { digits } | Type::TimestampTz { digits }, _) => {
                format!("CURRENT_TIMESTAMP({digits})")
            }
            _ => return None,
        })
    }

    /// MySQL keeps a quote in an expression with a backslash, which not every session can read.
    fn constant(&self, value: Value<'_>, column: &Column) -> String {
        match value {
            Value::Text(text) if text.contains('\'') && sizes::is_lob(column) => {
                format!("CONVERT(X'{}' USING utf8mb4)", hex::encode(text))
            }
            _ => self.literal(value, column),
        }
    }

    /// Only a literal and the present time stand without parentheses, and in MySQL not for a LOB.
    fn default_clause(&self, sql: &str, column: &Column) -> String {
        // Any ALTER TABLE rounds a FLOAT's literal default, and leaves an expression alone.
        if column.ty == Type::Float32 && defaults::would_be_rounded(sql) {
            return format!("DEFAULT ({sql} + 0)");
        }
        let sql = self.storable(without_type(sql));
        let is_clock = sql.to_ascii_lowercase().starts_with("current_timestamp");
        let is_literal = sql.ends_with('\'') || !sql.contains(['(', '`']);
        match is_clock || is_literal && !sizes::is_lob(column) || sql.starts_with('(') {
            true => format!("DEFAULT {sql}"),
            false => format!("DEFAULT ({sql})"),
        }
    }

    fn formula_clause(&self, formula: &Formula) -> String {
        self.storable(&standard::formula_clause(formula))
    }

    /// The column must be the first of some index.
    fn add_identity(&self, table: &Table, counter: &Counter, additions: &mut Additions) -> bool {
        let Some(column) = table.column(&counter.column) else {
            return false;
        };
        let is_number = matches!(column.ty, Type::Int { .. }) && !column.nullable;
        if !is_number || !counter.sequence.counts_up_by_one() || additions.has_identity {
            return false;
        }
        additions.has_identity = true;
        additions.add_clause(&column.name, "AUTO_INCREMENT");
        let first_of_key = table.primary_key().and_then(|key| key.columns.first());
        if first_of_key != Some(&column.name) {
            let name = quote(&column.name);
            let key = format!("KEY `auto_increment` ({name})");
            additions.elements.push(key);
        }
        true
    }

    fn next_value(&self, sequence: &TableName) -> Option<String> {
        (self.flavor == Flavor::MariaDb).then(|| format!("NEXTVAL({})", qualified(sequence)))
    }

    /// Without a cache its position can be read, and follows its source's without a gap.
    fn create_sequence(&self, sequence: &Sequence) -> String {
        let name = qualified(&sequence.name);
        let options = standard::options(sequence);
        format!("CREATE SEQUENCE {name} {options} NOCACHE")
    }

    /// The catalog holds no character beyond utf8mb3.
    fn comment_clause(&self, column: Option<&str>, text: &str) -> Option<String> {
        let most = column.map_or(LONGEST_TABLE_COMMENT, |_| LONGEST_COLUMN_COMMENT);
        let fits = text.chars().count() <= most && text.chars().all(|it| it <= '\u{ffff}');
        fits.then(|| format!("COMMENT {}", self.plain_string(text)))
    }

    fn compare_exactly(&self, column: &mut Column) {
        let has_collation = types::split_collation(&column.declared).1.is_some();
        if matches!(column.ty, Type::Text { .. }) && !has_collation {
            column.declared += &format!(" COLLATE {}", self.exact_collation);
        }
    }

    fn ignore_final_blanks(&self, column: &mut Column) {
        if let Type::Text {
            length: Some(Length::Chars(..=255)),
            padded,
        } = &mut column.ty
            && let Some(rest) = column.declared.strip_prefix("varchar")
        {
            *padded = true;
            column.declared = format!("char{rest}");
        }
    }

    fn can_refer(&self, child: &Column, parent: &Column) -> bool {
        let is_whole = |column| sizes::prefixed_key(&[column]).is_none();
        let are_alike = match (child.ty, parent.ty) {
            (Type::Text { .. }, Type::Text { .. }) => {
                sizes::collation(child) == sizes::collation(parent)
            }
            (Type::Bytes { .. }, Type::Bytes { .. }) => true,
            (child, parent) => child == parent,
        };
        are_alike && is_whole(child) && is_whole(parent)
    }

    fn constraint(&self, rule: &Rule) -> Option<String> {
        Some(self.storable(&standard::constraint(self, rule)?))
    }

    fn add_rule(&self, table: &Table, rule: &Rule) -> Option<String> {
        let Body::Index(index) = &rule.body else {
            return standard::add_rule(self, table, rule);
        };
        let mut definition = indexes::define(self, table, &rule.name, index)?;
        let comment = rule.comment.as_ref();
        if let Some(clause) = comment.and_then(|text| self.comment_clause(Some(""), text)) {
            definition += &format!(" {clause}");
        }
        let table = qualified(&table.name);
        Some(format!("ALTER TABLE {table} ADD {definition}"))
    }

    fn partition_clause(&self, key: &str, partitions: &[Partition]) -> String {
        self.storable(&standard::partition_clause(self, key, partitions))
    }

    fn create_partition(&self, partition: &Partition) -> Option<String> {
        let table = qualified(&partition.parent);
        let definition = self.storable(&standard::partition(self, partition));
        Some(format!("ALTER TABLE {table} ADD PARTITION ({definition})"))
    }

    fn drop_rule(&self, table: &TableName, kind: RuleKind, name: &str) -> String {
        let what = match kind {
            RuleKind::Index | RuleKind::UniqueConstraint => "INDEX",
            RuleKind::Reference => "FOREIGN KEY",
            RuleKind::Check => "CONSTRAINT",
        };
        let table = qualified(table);
        format!("ALTER TABLE {table} DROP {what} {}", quote(name))
    }
}

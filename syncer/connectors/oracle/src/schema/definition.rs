//! Reads a table's [`Definition`] from the dictionary.

use redoflow_core::Result;
use redoflow_core::db::schema::{
    Body, Code, ColumnDefinition, Definition, Formula, IndexKey, IndexRole, IndexRule, Need,
    Object, Phrase, Reaction, Reference, Rule, Term, texts,
};
use redoflow_core::db::{Connection, Table, TableName, Timing};

use super::{partitions, string};

/// Selects the rows about `table`, in a view that names its schema in the column `owner`.
pub fn about(owner: &str, table: &TableName) -> String {
    let schema = string(&table.schema);
    format!(
        "{owner} = {schema} AND TABLE_NAME = {}",
        string(&table.name)
    )
}

pub async fn read(
    session: &mut dyn Connection,
    table: &Table,
    has_identities: bool,
) -> Result<Definition> {
    let own = about("OWNER", &table.name);
    let mut definition = Definition {
        columns: columns(session, table).await?,
        rules: constraints(session, table).await?,
        ..Definition::default()
    };
    let mut indexes = indexes(session, table).await?;
    indexes.retain(|index| !definition.rules.iter().any(|rule| enforces(index, rule)));
    definition.rules.extend(indexes);
    let comment = format!("SELECT COMMENTS FROM ALL_TAB_COMMENTS WHERE {own}");
    let comment = texts(session, comment).await?.pop();
    definition.comment = comment.map(|[text]| text).filter(|text| !text.is_empty());
    partitions::read(session, &table.name, &mut definition).await?;
    let of_table = about("TABLE_OWNER", &table.name);
    let mut others = format!(
        "SELECT 'trigger', TRIGGER_NAME FROM ALL_TRIGGERS WHERE {of_table} \
         UNION ALL SELECT 'partitioning of the index', INDEX_NAME FROM ALL_INDEXES \
         WHERE {of_table} AND PARTITIONED = 'YES' AND INDEX_TYPE <> 'LOB'"
    );
    if has_identities {
        others += &format!(
            " UNION ALL SELECT 'ON NULL of the default', COLUMN_NAME FROM ALL_TAB_COLS \
             WHERE {own} AND DEFAULT_ON_NULL = 'YES'"
        );
    }
    for [kind, name] in texts(session, others).await? {
        definition.others.push(Object { kind, name });
    }
    Ok(definition)
}

/// Such an index comes with its constraint.
fn enforces(index: &Rule, constraint: &Rule) -> bool {
    match (&index.body, &constraint.body) {
        (Body::Index(one), Body::Index(other)) => constraint.holds && one.keys == other.keys,
        _ => false,
    }
}

/// The dictionary keeps comments and line ends, and puts its schema before a function or sequence.
pub fn code(sql: &str) -> Code {
    let terms = Term::parse(sql, super::syntax()).unwrap_or_default();
    let mut code = Code::new(terms.rewrite(&|_| None));
    if code.sql.contains("\".\"") {
        code.needs.push(Need::never_met("an object of the source"));
    }
    code
}

async fn columns(session: &mut dyn Connection, table: &Table) -> Result<Vec<ColumnDefinition>> {
    let own = about("OWNER", &table.name);
    let defaults = format!(
        "SELECT COLUMN_NAME, VIRTUAL_COLUMN, DATA_DEFAULT FROM ALL_TAB_COLS \
         WHERE {own} AND DEFAULT_LENGTH > 0"
    );
    let defaults: Vec<[String; 3]> = texts(session, defaults).await?;
    let comments = format!(
        "SELECT COLUMN_NAME, COMMENTS FROM ALL_COL_COMMENTS WHERE {own} AND COMMENTS IS NOT NULL"
    );
    let comments: Vec<[String; 2]> = texts(session, comments).await?;
    let mut columns = Vec::new();
    for name in table.columns.iter().map(|column| &column.name) {
        let comment = comments.iter().find(|[column, _]| column == name);
        let mut column = ColumnDefinition {
            name: name.clone(),
            comment: comment.map(|[_, text]| text.clone()),
            ..ColumnDefinition::default()
        };
        match defaults.iter().find(|[column, ..]| column == name) {
            Some([_, is_virtual, sql]) if is_virtual == "YES" => {
                column.formula = Some(Formula {
                    code: code(sql),
                    is_stored: false,
                });
            }
            Some([.., sql]) => column.default = Some(code(sql)),
            None => {}
        }
        columns.push(column);
    }
    Ok(columns)
}

async fn constraints(session: &mut dyn Connection, table: &Table) -> Result<Vec<Rule>> {
    let own = about("OWNER", &table.name);
    let parts = format!(
        "SELECT CONSTRAINT_NAME, COLUMN_NAME FROM ALL_CONS_COLUMNS WHERE {own} ORDER BY POSITION"
    );
    let parts: Vec<[String; 2]> = texts(session, parts).await?;
    let sql = format!(
        "SELECT CONSTRAINT_NAME, CONSTRAINT_TYPE, GENERATED, STATUS || ' ' || VALIDATED, \
                DEFERRABLE, DEFERRED, DELETE_RULE, SEARCH_CONDITION \
         FROM ALL_CONSTRAINTS WHERE {own} AND CONSTRAINT_TYPE IN ('P', 'U', 'C', 'R') \
         ORDER BY CONSTRAINT_NAME"
    );
    let mut rules = Vec::new();
    for row in texts(session, sql).await? {
        let [
            name,
            kind,
            naming,
            status,
            deferrable,
            deferred,
            on_delete,
            condition,
        ] = row;
        let columns = parts.iter().filter(|[constraint, _]| *constraint == name);
        let columns: Vec<String> = columns.map(|[_, column]| column.clone()).collect();
        let body = match kind.as_str() {
            "C" if is_not_null(&condition, table) => continue,
            "C" => Body::check(code(&condition).sql),
            "R" => Body::Reference(Reference {
                on_delete: Reaction::from_words(&on_delete),
                ..reference(&name, columns, table)
            }),
            "P" => Body::Index(IndexRule::on(IndexRole::Primary, columns)),
            _ => Body::Index(IndexRule::on(IndexRole::UniqueConstraint, columns)),
        };
        let is_named = naming == "USER NAME";
        rules.push(Rule {
            holds: status == "ENABLED VALIDATED",
            timing: match (deferred.as_str(), deferrable.as_str()) {
                ("DEFERRED", _) => Timing::Deferred,
                (_, "DEFERRABLE") => Timing::Deferrable,
                _ => Timing::Immediate,
            },
            ..Rule::new(if is_named { &name } else { "" }, body)
        });
    }
    Ok(rules)
}

/// Such a check comes with its column.
fn is_not_null(condition: &str, table: &Table) -> bool {
    let name = condition.strip_prefix('"');
    let name = name.and_then(|rest| rest.strip_suffix("\" IS NOT NULL"));
    let column = name.and_then(|name| table.column(name));
    column.is_some_and(|column| !column.nullable)
}

/// Its parent has no name if it is disabled, or this login cannot see that table.
fn reference(name: &str, columns: Vec<String>, table: &Table) -> Reference {
    match table.foreign_keys.iter().find(|key| key.name == name) {
        Some(key) => Reference::new(columns, key.parent.clone(), key.parent_columns.clone()),
        None => Reference::new(columns, TableName::default(), Vec::new()),
    }
}

async fn indexes(session: &mut dyn Connection, table: &Table) -> Result<Vec<Rule>> {
    let own = about("TABLE_OWNER", &table.name);
    let parts = format!(
        "SELECT INDEX_NAME, COLUMN_POSITION || '', DESCEND, COLUMN_NAME FROM ALL_IND_COLUMNS \
         WHERE {own} ORDER BY COLUMN_POSITION"
    );
    let parts: Vec<[String; 4]> = texts(session, parts).await?;
    let expressions = format!(
        "SELECT INDEX_NAME, COLUMN_POSITION || '', COLUMN_EXPRESSION FROM ALL_IND_EXPRESSIONS \
         WHERE {own}"
    );
    let expressions: Vec<[String; 3]> = texts(session, expressions).await?;
    let sql = format!(
        "SELECT INDEX_NAME, UNIQUENESS, INDEX_TYPE, STATUS FROM ALL_INDEXES \
         WHERE {own} AND INDEX_TYPE <> 'LOB' ORDER BY INDEX_NAME"
    );
    let mut rules = Vec::new();
    for [name, uniqueness, kind, status] in texts(session, sql).await? {
        let mut keys = Vec::new();
        let mut spelt = Vec::new();
        for part @ [_, _, order, column] in parts.iter().filter(|part| part[0] == name) {
            // A descending column is listed as an expression too.
            let expression = expressions.iter().find(|it| it[..2] == part[..2]);
            let sql = expression.map_or(format!("\"{column}\""), |[.., sql]| sql.clone());
            let is_descending = order == "DESC";
            keys.push(table.column(sql.trim_matches('"')).map(|column| IndexKey {
                column: column.name.clone(),
                is_descending,
            }));
            spelt.push(sql + if is_descending { " DESC" } else { "" });
        }
        let is_ordinary = !kind.contains("DOMAIN");
        let keys: Option<Vec<_>> = keys.into_iter().collect();
        let index = IndexRule {
            role: match uniqueness.as_str() {
                "UNIQUE" => IndexRole::UniqueIndex,
                _ => IndexRole::Plain,
            },
            keys: keys.filter(|_| is_ordinary).unwrap_or_default(),
            code: is_ordinary.then(|| code(&format!("({})", spelt.join(", ")))),
        };
        rules.push(Rule {
            holds: status != "UNUSABLE",
            ..Rule::new(name, Body::Index(index))
        });
    }
    Ok(rules)
}

//! Reads a table's [`Definition`] from the pragmas, and from its statement what they do not tell.

use redoflow_core::db::schema::{
    Body, Code, ColumnDefinition, Definition, Formula, IndexKey, IndexRole, IndexRule, Object,
    Phrase, Reaction, Reference, Rule, Term, texts,
};
use redoflow_core::db::{Connection, Table, TableName, Timing};
use redoflow_core::{Result, error, names};

use super::string;

pub async fn statement(session: &mut dyn Connection, name: &str) -> Result<String> {
    let name = string(name);
    let sql = format!("SELECT sql FROM sqlite_schema WHERE name = {name} AND type <> 'trigger'");
    let [statement] = texts(session, sql).await?.pop().unwrap_or_default();
    Ok(statement)
}

pub fn parse(sql: &str) -> Result<Vec<Term<'_>>> {
    Term::parse(sql, super::syntax())
        .ok_or_else(|| error!(Unsupported, "its statement cannot be understood"))
}

/// From the first parenthesis on.
fn content<'t, 'a>(statement: &'t [Term<'a>]) -> &'t [Term<'a>] {
    let start = statement.iter().position(|term| term.inner().is_some());
    &statement[start.unwrap_or(statement.len())..]
}

/// Without comments, which could swallow what follows.
fn code(terms: &[Term<'_>]) -> Code {
    Code::new(terms.rewrite(&|_| None))
}

pub async fn read(session: &mut dyn Connection, table: &Table) -> Result<Definition> {
    let name = string(&table.name.name);
    let statement = statement(session, &table.name.name).await?;
    let terms = parse(&statement)?;
    let content = content(&terms);
    let elements = content.first().and_then(Term::inner).unwrap_or_default();
    let elements = elements.list();
    let mut definition = Definition {
        rules: indexes(session, table).await?,
        ..Definition::default()
    };
    let columns = format!("SELECT name, dflt_value FROM pragma_table_xinfo({name}) ORDER BY cid");
    let columns: Vec<[String; 2]> = texts(session, columns).await?;
    for ([name, default], element) in columns.iter().zip(&elements) {
        let formula = element.after("AS").and_then(|rest| rest.first()?.inner());
        definition.columns.push(ColumnDefinition {
            name: name.clone(),
            default: (!default.is_empty()).then(|| Code::new(default)),
            formula: formula.map(|terms| Formula {
                code: code(terms),
                is_stored: element.after("STORED").is_some(),
            }),
            ..ColumnDefinition::default()
        });
    }
    let mut constraints = Vec::new();
    for (place, element) in elements.iter().enumerate() {
        let column = columns.get(place).map(|[name, _]| name.as_str());
        constraints.extend(constraints_in(element, column, table));
    }
    if !table.foreign_keys.is_empty() {
        doubt_broken_references(session, table, &mut constraints).await?;
    }
    definition.rules.extend(constraints);
    for option in ["WITHOUT ROWID", "STRICT", "ON CONFLICT"] {
        if elements
            .iter()
            .chain([&content])
            .any(|it| it.after(option).is_some())
        {
            definition.others.push(Object::new("option", option));
        }
    }
    let triggers = format!(
        "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = {name} COLLATE NOCASE"
    );
    for [name] in texts(session, triggers).await? {
        definition.others.push(Object::new("trigger", name));
    }
    Ok(definition)
}

/// The checks and foreign keys in the definition of a column, or in a constraint of the table.
fn constraints_in(element: &[Term<'_>], column: Option<&str>, table: &Table) -> Vec<Rule> {
    let mut rules = Vec::new();
    for place in 0..element.len() {
        let name = match &element[..place] {
            [.., keyword, name] if keyword.is("CONSTRAINT") => name.name().unwrap_or_default(),
            _ => "",
        };
        let rest = &element[place..];
        let (columns, rest) = match (rest.strip("FOREIGN KEY"), column) {
            (Some([list, rest @ ..]), _) => (list.inner().unwrap_or_default().names(), rest),
            (_, column) => (Vec::from_iter(column), rest),
        };
        if let Some(condition) = rest.strip("CHECK").and_then(|it| it.first()?.inner()) {
            rules.push(Rule::new(name, Body::check(code(condition).sql)));
        } else if let Some(clause) = rest.strip("REFERENCES").filter(|_| !columns.is_empty()) {
            let is_deferred = clause.after("DEFERRABLE INITIALLY DEFERRED").is_some()
                && clause.after("NOT DEFERRABLE").is_none();
            let mut rule = Rule::new(name, Body::Reference(reference(&columns, clause, table)));
            if is_deferred {
                rule.timing = Timing::Deferred;
            }
            rules.push(rule);
        }
    }
    rules
}

/// `clause` follows `REFERENCES`. The parent has no name if it does not exist.
fn reference(columns: &[&str], clause: &[Term<'_>], table: &Table) -> Reference {
    let parent = clause.first().and_then(|it| it.name().or(it.string()));
    let known = table.foreign_keys.iter().find(|key| {
        names::same_but_for_case(&key.parent.name, parent.unwrap_or_default())
            && names::same_but_for_case(&key.columns.join(","), &columns.join(","))
    });
    let Some(key) = known else {
        let columns = columns.iter().copied().map(String::from).collect();
        return Reference::new(columns, TableName::default(), Vec::new());
    };
    let parent_columns = key.parent_columns.clone();
    Reference {
        on_delete: Reaction::after(clause, "ON DELETE"),
        on_update: Reaction::after(clause, "ON UPDATE"),
        ..Reference::new(key.columns.clone(), key.parent.clone(), parent_columns)
    }
}

/// Foreign keys bind only the sessions that ask for it.
async fn doubt_broken_references(
    session: &mut dyn Connection,
    table: &Table,
    rules: &mut [Rule],
) -> Result<()> {
    let name = string(&table.name.name);
    let sql = format!("SELECT DISTINCT parent FROM pragma_foreign_key_check({name})");
    let broken = match texts::<1>(session, sql).await {
        Err(error) if error.reason.is_transient() => return Err(error),
        // It fails if some parent lacks the key.
        outcome => outcome.ok(),
    };
    for rule in rules {
        if let Body::Reference(reference) = &rule.body {
            let is_its =
                |[parent]: &[String; 1]| names::same_but_for_case(parent, &reference.parent.name);
            rule.holds = broken.as_ref().is_some_and(|all| !all.iter().any(is_its));
        }
    }
    Ok(())
}

async fn indexes(session: &mut dyn Connection, table: &Table) -> Result<Vec<Rule>> {
    let sql = format!(
        "SELECT list.name, origin, iif(\"unique\", 'Y', 'N'), iif(partial, 'Y', 'N'), part.name, \
                iif(\"desc\", 'Y', 'N'), upper(coll) \
         FROM pragma_index_list({}) list, pragma_index_xinfo(list.name) part \
         WHERE key ORDER BY list.name, seqno",
        string(&table.name.name)
    );
    let parts: Vec<[String; 7]> = texts(session, sql).await?;
    let key = |[.., name, is_descending, collation]: &[String; 7]| {
        let column = table.column(name)?;
        (column.collation.as_deref().unwrap_or("BINARY") == collation).then(|| IndexKey {
            column: name.clone(),
            is_descending: is_descending == "Y",
        })
    };
    let mut rules = Vec::new();
    if let Some(key) = table.primary_key().filter(|key| key.name == "rowid") {
        let index = IndexRule::on(IndexRole::Primary, key.columns.clone());
        rules.push(Rule::new("", Body::Index(index)));
    }
    for parts in parts.chunk_by(|one, next| one[0] == next[0]) {
        let [name, origin, is_unique, is_partial, ..] = &parts[0];
        let keys: Option<Vec<_>> = parts.iter().map(key).collect();
        let mut index = IndexRule {
            role: match (origin.as_str(), is_unique.as_str()) {
                ("pk", _) => IndexRole::Primary,
                ("u", _) => IndexRole::UniqueConstraint,
                (_, "Y") => IndexRole::UniqueIndex,
                _ => IndexRole::Plain,
            },
            keys: keys.filter(|_| is_partial == "N").unwrap_or_default(),
            code: None,
        };
        let is_named = origin == "c";
        if is_named {
            let statement = statement(session, name).await?;
            index.code = Some(code(content(&parse(&statement)?)));
        }
        let name = if is_named { name.as_str() } else { "" };
        rules.push(Rule::new(name, Body::Index(index)));
    }
    Ok(rules)
}

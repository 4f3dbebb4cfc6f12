//! Generated columns whose value depends on the time, or on the session that computes it.

use std::sync::LazyLock;

use redoflow_core::data::Type;
use redoflow_core::db::Table;
use redoflow_core::{Error, Result, error};
use regex::Regex;

use super::status::Status;
use crate::{catalog, quote};

/// As the catalog spells them. MySQL refuses most of these in a column, and MariaDB does not.
static UNSTEADY_CALL: LazyLock<Regex> = LazyLock::new(|| {
    let names = "now|current_\\w+|curdate|curtime|sysdate|utc_\\w+|unix_timestamp|from_unixtime|\
        rand|random_bytes|uuid|uuid_short|sys_guid|user|session_user|system_user|database|schema|\
        connection_id|version|dayname|monthname";
    Regex::new(&format!(r"\b({names})\(|\bdate_format\(.*%[WMab]")).expect("it is a constant")
});

/// Among the virtual columns, and the stored ones too if that is the `kind`.
async fn unsteady(status: &mut Status, table: &Table, kind: &str) -> Result<Vec<String>> {
    if !table.columns.iter().any(|column| column.generated) {
        return Ok(Vec::new());
    }
    let sql = format!(
        "SELECT column_name, REPLACE(generation_expression, '\"', '`') \
         FROM information_schema.columns WHERE {} \
         AND LOWER(extra) REGEXP '(virtual|{kind}) generated' ORDER BY ordinal_position",
        catalog::is_table(&table.name)
    );
    Ok(among(table, status.session.client.texts(&sql).await?))
}

/// The columns that may get other values when the table is rebuilt.
pub async fn recomputed(status: &mut Status, table: &Table) -> Result<Vec<String>> {
    let virtuals = unsteady(status, table, "virtual").await?;
    let mut columns = unsteady(status, table, "stored").await?;
    columns.retain(|column| !virtuals.contains(column));
    Ok(columns)
}

/// The log has the writer's value of a virtual one and a copy its own, so no target is right.
/// Each comes with the error for a mapping that reads it.
pub async fn refusals(status: &mut Status, table: &Table) -> Result<Vec<(String, Error)>> {
    let virtuals = unsteady(status, table, "virtual").await?;
    let refuse = |column: String| {
        let error = error!(
            Unsupported,
            "{column} of {} is virtual, and depends on the time or on the session, as on its time \
             zone, so the log has other values than a query; make it STORED, or list it in \
             `excludeColumns`",
            table.name
        );
        (column, error)
    };
    Ok(virtuals.into_iter().map(refuse).collect())
}

/// `generated` has names and expressions, and each refers only to those before it.
fn among(table: &Table, generated: Vec<[String; 2]>) -> Vec<String> {
    let is_instant = |ty: Type| matches!(ty, Type::TimestampTz { .. });
    let instants = table.columns.iter().filter(|it| is_instant(it.ty));
    let instants = Vec::from_iter(instants.map(|it| quote(&it.name)));
    let mut found: Vec<String> = Vec::new();
    for [name, mut expression] in generated {
        let refers_to =
            |text: &str, column: &str| (text.to_lowercase()).contains(&column.to_lowercase());
        let inherits = found.iter().any(|it| refers_to(&expression, &quote(it)));
        let is_alias = instants.contains(&expression);
        for instant in &instants {
            // The same in every time zone.
            for form in ["{} is null", "{} is not null", "unix_timestamp({})"] {
                expression = expression.replace(&form.replace("{}", instant), "");
            }
        }
        let converts_zone = match instants.contains(&quote(&name)) {
            true => !is_alias,
            false => instants.iter().any(|it| refers_to(&expression, it)),
        };
        if inherits || converts_zone || UNSTEADY_CALL.is_match(&expression) {
            found.push(name);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use redoflow_core::data::Column;

    use super::*;
    use crate::types::type_of;

    #[test]
    fn only_what_the_reader_can_sway_is_unsteady() {
        let instant = |name| Column::new(name, type_of("timestamp"));
        let table = Table {
            columns: ["ts", "alias", "zoned"].map(instant).into(),
            ..Table::default()
        };
        let virtuals = [
            ("day", "cast(`ts` as date)"),
            ("next", "`day` + 1"),
            ("alias", "`ts`"),
            ("zoned", "`wall`"),
            ("age", "to_days(curdate()) - to_days(`born`)"),
            ("alive", "if((`ts` is null),1,NULL)"),
            ("epoch", "unix_timestamp(`ts`)"),
            ("month", "date_format(`wall`,'%Y-%m')"),
            ("brand", "concat(`user`,`rand`)"),
        ];
        let virtuals = virtuals.map(|(name, expression)| [name.into(), expression.into()]);
        assert_eq!(
            among(&table, virtuals.into()),
            ["day", "next", "zoned", "age"]
        );
    }
}

//! Has the server build a table's [`Definition`] as JSON.

use redoflow_core::db::schema::{Definition, texts};
use redoflow_core::db::{Connection, Table};
use redoflow_core::{Result, error};

/// Selects what the object `id` of the catalog `class` uses that is not built in, apart from tables
/// and their indexes.
pub fn needs(class: &str, id: &str) -> String {
    format!(
        "SELECT DISTINCT refclassid, refobjid FROM pg_depend
         WHERE classid = '{class}'::regclass AND objid = {id} AND refobjid >= 16384
           AND deptype = 'n' AND refclassid <> 'pg_namespace'::regclass
           AND NOT (refclassid = 'pg_class'::regclass AND refobjsubid <> 0)"
    )
}

/// A description names a schema just where the code does, so an equal one shows that the code would
/// mean the same.
fn code(sql: &str, needs: &str) -> String {
    format!(
        "json_build_object('sql', {sql}, 'needs', ARRAY (
             SELECT json_build_object('description', description,
                 'type_name', CASE WHEN refclassid = 'pg_type'::regclass
                                   THEN format_type(refobjid, NULL) END,
                 'probe', format('SELECT ''Y'' FROM %s WHERE oid >= 16384 '
                                 'AND pg_describe_object(tableoid, oid, 0) = %L',
                                 refclassid::regclass, description))
             FROM ({needs}) needs, pg_describe_object(refclassid, refobjid, 0) description))"
    )
}

fn table_name(id: &str) -> String {
    format!(
        "(SELECT json_build_object('schema', nspname, 'name', named.relname)
          FROM pg_class named JOIN pg_namespace n ON n.oid = named.relnamespace
          WHERE named.oid = {id})"
    )
}

fn column_names(table: &str, numbers: &str) -> String {
    format!(
        "ARRAY (SELECT attname FROM unnest({numbers}) WITH ORDINALITY numbers (number, place)
                JOIN pg_attribute ON attrelid = {table} AND attnum = number ORDER BY place)"
    )
}

/// `holder` is the table or partition that has it. It reads the constraint `k`, which may be NULL.
fn rule(name: &str, holder: &str, holds: &str, comment: &str, body: &str) -> String {
    format!(
        "json_build_object('name', {name}, 'holds', {holds}, 'comment', {comment}, 'body', {body},
             'partition', CASE WHEN {holder} <> t.oid THEN {} END,
             'timing', CASE WHEN k.condeferred THEN 'Deferred'
                            WHEN k.condeferrable THEN 'Deferrable' ELSE 'Immediate' END)",
        table_name(holder)
    )
}

fn constraint(body: &str) -> String {
    let comment = "obj_description(k.oid, 'pg_constraint')";
    rule(
        "conname",
        "nullif(conrelid, 0)",
        "convalidated",
        comment,
        body,
    )
}

fn columns() -> String {
    let own = code("pg_get_expr(adbin, adrelid)", &needs("pg_attrdef", "d.oid"));
    let type_needs = needs("pg_type", "atttypid") + " AND refobjid <> typbasetype";
    let of_type = code("pg_get_expr(typdefaultbin, 0)", &type_needs);
    format!(
        "SELECT json_build_object('name', attname, 'comment', col_description(attrelid, attnum),
             'default', CASE WHEN atthasdef AND attgenerated = '' THEN {own} END,
             'formula', CASE WHEN attgenerated <> '' THEN
                 json_build_object('code', {own}, 'is_stored', attgenerated = 's') END,
             'type_default', (SELECT {of_type} FROM pg_type
                              WHERE oid = atttypid AND typdefaultbin IS NOT NULL))
         FROM pg_attribute LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
         WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    )
}

/// A partition's share of its parent's index comes with that index.
fn indexes() -> String {
    let is_ordinary = "amname = 'btree' AND indpred IS NULL AND indexprs IS NULL
        AND NOT indisexclusion AND to_json(i) ->> 'indnullsnotdistinct' IS DISTINCT FROM 'true'
        AND NOT EXISTS (
            SELECT FROM generate_series(0, indnkeyatts - 1) place
            JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
            JOIN pg_opclass o ON o.oid = indclass[place]
            WHERE NOT opcdefault OR indcollation[place] <> attcollation)";
    let beginning =
        "format('CREATE %sINDEX %I ON %s%s.%I ', CASE WHEN indisunique THEN 'UNIQUE ' END,
        x.relname, CASE WHEN x.relkind = 'I' THEN 'ONLY ' END, x.relnamespace::regnamespace,
        (SELECT relname FROM pg_class WHERE oid = indrelid))";
    let sql = format!(
        "coalesce(pg_get_constraintdef(k.oid),
                  substr(pg_get_indexdef(indexrelid), length({beginning}) + 1))"
    );
    let code = code(&sql, &needs("pg_class", "indexrelid"));
    let body = format!(
        "json_build_object('Index', json_build_object('code', {code},
             'role', CASE WHEN indisprimary THEN 'Primary' WHEN indisexclusion THEN 'Exclusion'
                          WHEN k.oid IS NOT NULL THEN 'UniqueConstraint'
                          WHEN indisunique THEN 'UniqueIndex' ELSE 'Plain' END,
             'keys', ARRAY (
                 SELECT json_build_object('column', attname,
                                          'is_descending', indoption[place] & 1 = 1)
                 FROM generate_series(0, indnkeyatts - 1) place
                 JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
                 WHERE {is_ordinary} ORDER BY place)))"
    );
    let comment =
        "coalesce(obj_description(k.oid, 'pg_constraint'), obj_description(x.oid, 'pg_class'))";
    format!(
        "SELECT {} FROM pg_index i JOIN pg_class x ON x.oid = indexrelid
         JOIN pg_am am ON am.oid = x.relam
         LEFT JOIN pg_constraint k ON conindid = indexrelid AND conrelid = indrelid
                                      AND contype IN ('p', 'u', 'x')
         WHERE indrelid IN (SELECT id FROM family) AND (indrelid = t.oid OR NOT x.relispartition)
         ORDER BY x.relname",
        rule("x.relname", "indrelid", "indisvalid", comment, &body)
    )
}

fn check(of_domain: &str) -> String {
    let condition = code(
        "pg_get_expr(conbin, conrelid)",
        &needs("pg_constraint", "k.oid"),
    );
    constraint(&format!(
        "json_build_object('Check', json_build_object('condition', {condition},
             'of_domain', {of_domain}, 'is_local', connoinherit))"
    ))
}

fn checks() -> String {
    format!(
        "SELECT {} FROM pg_constraint k WHERE contype = 'c' AND conrelid IN (SELECT id FROM family)
           AND (conrelid = t.oid OR coninhcount = 0) ORDER BY conname",
        check("NULL")
    )
}

fn domain_checks() -> String {
    format!(
        "WITH RECURSIVE types (name, id) AS (
             SELECT attname, atttypid FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0
             UNION ALL
             SELECT name, typbasetype FROM types JOIN pg_type ON oid = id AND typtype = 'd')
         SELECT {} FROM types JOIN pg_constraint k ON contypid = id AND contype = 'c'
         WHERE id <> 0 ORDER BY name, conname",
        check("name")
    )
}

fn references() -> String {
    let reaction = |column: &str| {
        format!(
            "CASE {column} WHEN 'r' THEN 'Restrict' WHEN 'c' THEN 'Cascade' WHEN 'n' THEN 'SetNull'
                           WHEN 'd' THEN 'SetDefault' ELSE 'NoAction' END"
        )
    };
    // Only version 15 and later have the column.
    let cleared = "translate(to_json(k) ->> 'confdelsetcols', '[]', '{}')::int2[]";
    let body = format!(
        "json_build_object('Reference', json_build_object('columns', {}, 'parent', {},
             'parent_columns', {}, 'on_delete', {}, 'on_update', {}, 'cleared_columns', {},
             'matches_fully', confmatchtype = 'f'))",
        column_names("conrelid", "conkey"),
        table_name("confrelid"),
        column_names("confrelid", "confkey"),
        reaction("confdeltype"),
        reaction("confupdtype"),
        column_names("conrelid", cleared)
    );
    format!(
        "SELECT {} FROM pg_constraint k
         WHERE contype = 'f' AND conrelid IN (SELECT id FROM family)
           AND (conparentid = 0 OR conrelid = t.oid AND t.relispartition) ORDER BY conname",
        constraint(&body)
    )
}

fn parents() -> String {
    format!(
        "SELECT json_build_object('name', '', 'holds', true, 'timing', 'Immediate',
                                  'body', json_build_object('Inheritance', {}))
         FROM pg_inherits WHERE inhrelid = t.oid AND NOT t.relispartition ORDER BY inhseqno",
        table_name("inhparent")
    )
}

fn partitions() -> String {
    format!(
        "SELECT json_build_object('name', {}, 'parent', {},
             'bounds', pg_get_expr(p.relpartbound, p.oid), 'partitioning', pg_get_partkeydef(p.oid))
         FROM family JOIN pg_class p ON p.oid = id WHERE depth > 0 ORDER BY depth, p.relname",
        table_name("id"),
        table_name("parent")
    )
}

const OTHERS: &str = "
    SELECT json_build_object('kind', kind, 'name', name) FROM (
        SELECT tgrelid, 'trigger', tgname FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT ev_class, 'rule', rulename FROM pg_rewrite WHERE ev_type <> '1'
        UNION ALL SELECT polrelid, 'policy', polname FROM pg_policy
        UNION ALL SELECT stxrelid, 'statistics', stxname FROM pg_statistic_ext
    ) others (holder, kind, name)
    WHERE holder IN (SELECT id FROM family) GROUP BY kind, name ORDER BY kind, name";

pub async fn read(session: &mut dyn Connection, table: &Table) -> Result<Definition> {
    let id = &table.id;
    let rules = [
        indexes(),
        checks(),
        domain_checks(),
        references(),
        parents(),
    ];
    let rules = rules.map(|query| format!("ARRAY ({query})")).join(" || ");
    // The table also depends on the types of its columns.
    let key_needs = needs("pg_class", "t.oid") + " AND objsubid = 0";
    let sql = format!(
        "WITH RECURSIVE family (id, parent, depth) AS (
             SELECT {id}::oid, 0::oid, 0
             UNION ALL
             SELECT inhrelid, inhparent, depth + 1 FROM family JOIN pg_inherits ON inhparent = id
             JOIN pg_class ON oid = inhrelid AND relispartition)
         SELECT json_build_object('comment', obj_description(t.oid, 'pg_class'),
             'columns', ARRAY ({}), 'rules', {rules}, 'partitions', ARRAY ({}),
             'partitioning', CASE WHEN t.relkind = 'p' THEN {} END,
             'others', ARRAY ({OTHERS}))::text
         FROM pg_class t WHERE t.oid = {id}",
        columns(),
        partitions(),
        code("pg_get_partkeydef(t.oid)", &key_needs)
    );
    let [json] = texts(session, sql)
        .await?
        .pop()
        .ok_or_else(|| error!(TableNotFound, "the table {} is gone", table.name))?;
    serde_json::from_str(&json)
        .map_err(|cause| error!(InternalError, "the catalog's answer: {cause}"))
}

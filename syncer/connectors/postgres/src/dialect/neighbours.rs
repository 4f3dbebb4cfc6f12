//! [`Neighbours`] for PostgreSQL, whose catalogs and comments every login can read.

use std::collections::BTreeSet;

use redoflow_core::db::{Neighbours, TableName};

use super::string;

pub struct PostgresNeighbours;

/// A cast to `regclass` would need the right to use the schema.
fn id_of(table: &TableName) -> String {
    format!(
        "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {} AND relname = {})",
        string(&table.schema),
        string(&table.name)
    )
}

/// Of the function `p`, in the language `l`. The body of `BEGIN ATOMIC` is not kept as text.
const CODE: &str = "CASE WHEN lanname NOT IN ('sql', 'plpgsql') THEN 'EXECUTE ' || prosrc
                         WHEN prosrc = '' THEN pg_get_functiondef(p.oid) ELSE prosrc END";

/// Code of the same form as the trigger functions in C that come with the server. Each sets the
/// column that its first argument names.
const READY_MADE: &str = r#"format(
    CASE WHEN lanname NOT IN ('c', 'internal') OR tgnargs = 0 THEN NULL
         WHEN prosrc = 'moddatetime' THEN 'NEW.%I := now()'
         WHEN prosrc = 'insert_username' THEN 'NEW.%I := current_user'
         WHEN prosrc = 'autoinc' OR prosrc LIKE 'tsvector_update_trigger%'
         THEN 'IF NEW.%1$I IS NULL THEN NEW.%1$I := 0; END IF' END,
    convert_from(substring(tgargs FOR greatest(position(decode('00', 'hex') IN tgargs) - 1, 0)),
                 getdatabaseencoding()))"#;

impl Neighbours for PostgresNeighbours {
    /// In `tgtype`, 3 is BEFORE EACH ROW, 4 is INSERT, 8 is DELETE, 16 is UPDATE and 64 is INSTEAD
    /// OF. Of a trigger's condition, the code gets only the keyword.
    fn triggers(&self, _schemas: &BTreeSet<&str>) -> Option<String> {
        Some(format!(
            r"SELECT nspname::text, relname::text, events, code, name::text, is_plain FROM (
                  SELECT tgrelid, tgenabled,
                         concat(CASE WHEN tgtype & 66 = 0 THEN 'after ' END,
                                CASE WHEN tgtype & 4 > 0 THEN 'insert ' END, CASE WHEN tgtype & 8 > 0 THEN 'delete ' END,
                                CASE WHEN tgtype & 16 > 0 THEN 'update' END,
                                ' on ', pg_get_triggerdef(pg_trigger.oid)),
                         coalesce({READY_MADE}, {CODE} || '; ' || replace(encode(tgargs, 'escape'), E'\\000', ' '))
                                || CASE WHEN tgqual IS NULL THEN '' ELSE '; when' END,
                         tgname, CASE WHEN tgtype & 3 = 3 AND tgattr = '' AND tgqual IS NULL THEN 'Y' END
                  FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang
                  WHERE NOT tgisinternal
                  UNION ALL
                  SELECT ev_class, ev_enabled, CASE ev_type WHEN '2' THEN 'update' WHEN '3' THEN 'insert' ELSE 'delete' END,
                         pg_get_ruledef(oid), rulename, NULL
                  FROM pg_rewrite WHERE ev_type <> '1'
              ) programs (holder, enabled, events, code, name, is_plain)
              JOIN pg_class c ON c.oid = holder JOIN pg_namespace n ON n.oid = relnamespace
              WHERE nspname <> 'pg_catalog' AND enabled::text IN
                    ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)"
        ))
    }

    /// Only a volatile function may write.
    fn routines(&self) -> Option<String> {
        Some(format!(
            "SELECT proname::text, {CODE} FROM pg_proc p JOIN pg_language l ON l.oid = prolang
             WHERE lanname NOT IN ('c', 'internal') AND provolatile = 'v' AND pronamespace <> 'pg_catalog'::regnamespace"
        ))
    }

    fn find_tables(&self, names: &[String]) -> String {
        format!(
            "SELECT nspname::text, relname::text,
                    CASE WHEN has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
                         THEN 'Y' ELSE 'N' END,
                    obj_description(c.oid, 'pg_class')
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r' AND relname IN ('{}')",
            names.join("', '")
        )
    }

    /// Only the table's owner may comment on it.
    fn post_notice(&self, table: &TableName, text: &str) -> Option<String> {
        let block = format!(
            "DECLARE ours oid := {}; notice text := {};
             BEGIN
                 IF (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = ours)
                    AND obj_description(ours, 'pg_class') IS DISTINCT FROM notice THEN
                     EXECUTE format('COMMENT ON TABLE %s IS %L', ours::regclass, notice);
                 END IF;
             END",
            id_of(table),
            string(text)
        );
        Some(format!("DO {}", string(&block)))
    }

    /// A superuser may write anything, but can always post its notice.
    fn common_writers(&self, one: &TableName, other: &TableName) -> Option<String> {
        Some(format!(
            "SELECT rolname::text FROM pg_roles r WHERE rolcanlogin AND NOT rolsuper AND rolname <> session_user
               AND has_any_column_privilege(r.oid, {}, 'INSERT') AND has_any_column_privilege(r.oid, {}, 'INSERT')",
            id_of(one),
            id_of(other)
        ))
    }

    /// A login without special rights sees the rows of these views, though not what is in them.
    fn instance(&self) -> Option<&'static str> {
        Some(
            "SELECT extract(epoch FROM pg_postmaster_start_time())::text,
                    CASE WHEN pg_is_in_recovery() THEN 'Y' ELSE 'N' END,
                    CASE WHEN EXISTS (SELECT FROM pg_stat_wal_receiver) THEN 'Y' ELSE 'N' END,
                    CASE WHEN EXISTS (SELECT FROM pg_stat_replication) THEN 'Y' ELSE 'N' END",
        )
    }
}

//! Describes the tables of one target plan, on both sides.

use redoflow_core::db::{Ddl, Index, Relation, Table, TableName};
use redoflow_core::{Result, bail};
use redoflow_crds::{CreateTables, WriteMode};

use super::request::Request;
use crate::plan::catalog::Catalog;
use crate::plan::{unconverted, views};

/// PostgreSQL's own limit, and the highest among the databases' usual ones.
const MAX_COLUMNS: usize = 1600;

impl Request<'_> {
    /// The target if it exists, and the DDL that gives it back a key which a first load postponed.
    pub(super) async fn describe_target(
        &self,
        catalog: &mut Catalog,
    ) -> Result<(Option<Table>, Vec<Ddl>)> {
        let mut ddl = Vec::new();
        let Some(mut table) = self.existing_target(catalog).await? else {
            return Ok((None, ddl));
        };
        let dialect = self.planner.target.dialect();
        if !table.postponed_key.is_empty() && table.primary_key().is_none() {
            let sql = dialect.require_sql()?;
            ddl = Ddl::statements(sql.restore_key(&table.name, &table.postponed_key));
            table
                .indexes
                .insert(0, Index::primary(table.postponed_key.clone()));
        }
        if self.is_between_like_databases() {
            unconverted::admit_unknown_types(dialect, &mut table);
        }
        Ok((Some(table), ddl))
    }

    /// The sources, under the names that they have now.
    pub(super) fn present_sources(&self) -> Vec<Relation> {
        let present = |from: &Relation| {
            let renamed = from.table().and_then(|name| self.planner.renamed.get(name));
            renamed
                .cloned()
                .map_or_else(|| from.clone(), Relation::Table)
        };
        self.sources.iter().map(present).collect()
    }

    pub(super) async fn describe_source(
        &self,
        from: &Relation,
        target: Option<&Table>,
        catalog: &mut Catalog,
    ) -> Result<Table> {
        let mut table = match self.describe_dropped(from, target)? {
            Some(table) => table,
            None => self.existing_source(from, catalog).await?,
        };
        if let Some(target) = target {
            if self.is_one_database {
                views::look_behind_source(from, &mut table, catalog).await?;
                views::refuse_copy_onto_itself(self.entry, &table, target)?;
            }
            self.distrust_generated_key(&mut table, target).await?;
        }
        if self.is_between_like_databases() {
            unconverted::admit_unknown_types(self.planner.target.dialect(), &mut table);
        }
        Ok(table)
    }

    async fn existing_target(&self, catalog: &mut Catalog) -> Result<Option<Table>> {
        if let Some(mut existing) = catalog.describe(self.target).await? {
            views::look_behind(&mut existing, catalog).await?;
            return Ok(Some(existing));
        }
        let capabilities = catalog.pool.dialect().capabilities();
        let must_exist = self.planner.spec.create_tables() == CreateTables::Never
            || self.entry.mode == WriteMode::Update;
        if must_exist && !capabilities.takes_events() {
            return Err(catalog.not_found(self.target).await);
        }
        let most = capabilities.max_name_bytes;
        if self.target.name.len() > most {
            bail!(
                LimitExceeded,
                "{} is longer than the target's {most} bytes; choose another `target`",
                self.target
            );
        }
        Ok(None)
    }

    async fn existing_source(&self, from: &Relation, catalog: &mut Catalog) -> Result<Table> {
        let table = match from {
            Relation::Query(sql) => {
                let columns = catalog
                    .connection
                    .reader()?
                    .describe_query(sql)
                    .await
                    .map_err(|error| error.at("query"))?;
                Table {
                    name: TableName::new("", "query"),
                    columns,
                    ..Table::default()
                }
            }
            Relation::Table(name) => match catalog.describe(name).await? {
                Some(table) => table,
                None => return Err(catalog.not_found(name).await),
            },
        };
        if table.columns.len() > MAX_COLUMNS {
            bail!(
                LimitExceeded,
                "{} has more than {MAX_COLUMNS} columns; read some of them with `query`",
                table.name
            );
        }
        if table.name == *self.target && self.is_one_database {
            bail!(
                InvalidSpec,
                "{} would be copied onto itself; set `target`, or correct a URL",
                table.name
            );
        }
        Ok(table)
    }
}

//! What planning asks about Iceberg: its names, its types, and the writes that a table takes.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use redoflow_core::data::{Column, Limits, Type, TypeName};
use redoflow_core::db::{
    Action, Capabilities, ColumnDefinition, ColumnUse, Delivery, Dialect, SqlDialect, Table,
    TableName, Types, Write,
};
use redoflow_core::{Result, bail, names};
use redoflow_crds::Iceberg;

use crate::alter::new_schema;
use crate::format::metadata::Schema;
use crate::format::partition::PartitionSpec;
use crate::format::types::Primitive;
use crate::lock;
use crate::write::Layout;

const USUAL_COMMIT_INTERVAL: Duration = Duration::from_secs(10);
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

pub struct IcebergDialect {
    pub options: Iceberg,
    capabilities: Capabilities,
    /// Of each table as it was last described, since planning sees no partitions.
    layouts: Mutex<HashMap<TableName, Layout>>,
}

impl IcebergDialect {
    pub fn new(options: Iceberg) -> IcebergDialect {
        let interval = options.commit_interval.map(|interval| interval.get());
        let capabilities = Capabilities {
            name: "Iceberg",
            delivery: Delivery::Commits,
            max_writers: 2,
            batch_bytes: 512 << 10,
            max_name_bytes: 255,
            commit_interval: interval.unwrap_or(USUAL_COMMIT_INTERVAL),
            limits: Limits {
                times: 0..=NANOS_PER_DAY - 1,
                ..Limits::default()
            },
        };
        IcebergDialect {
            options,
            capabilities,
            layouts: Mutex::default(),
        }
    }

    /// `None` for a table that is missing.
    pub fn remember(&self, name: &TableName, layout: Option<Layout>) {
        match layout {
            Some(layout) => lock(&self.layouts).insert(name.clone(), layout),
            None => lock(&self.layouts).remove(name),
        };
    }

    /// For a table that is to be created.
    pub fn new_spec(&self, table: &TableName, schema: &Schema) -> Result<PartitionSpec> {
        let terms_of = |name: &str| {
            let mut all = self.options.partition_by.iter();
            all.find_map(|(typed, terms)| names::same_but_for_case(typed, name).then_some(terms))
        };
        let terms = terms_of(&table.to_string()).or(terms_of(&table.name));
        PartitionSpec::parse(terms.map_or(&[], Vec::as_slice), schema)
    }

    /// As it will be once the plan's DDL has run.
    fn layout(&self, table: &Table) -> Result<Layout> {
        let columns = Vec::from_iter(table.columns.iter().map(ColumnDefinition::of));
        let key = table.primary_key().map_or(&[][..], |key| &key.columns);
        let mut schema = new_schema(&columns, key);
        let Some(known) = lock(&self.layouts).get(&table.name).cloned() else {
            return Ok(Layout {
                spec: self.new_spec(&table.name, &schema)?,
                schema,
                has_other_specs: false,
            });
        };
        // Columns keep their places, and new ones come last.
        let ids = known.schema.fields.iter().map(|field| field.id);
        for (field, id) in schema.fields.iter_mut().zip(ids.chain(i32::MIN..)) {
            field.id = id;
        }
        schema.identifier_field_ids = known.schema.identifier_field_ids.clone();
        Ok(Layout { schema, ..known })
    }
}

impl Dialect for IcebergDialect {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn usual_name(&self, name: &str) -> String {
        name.to_lowercase()
            .replace(|it: char| it == '/' || it.is_control(), "_")
    }

    fn explain(&self, write: &Write, table: &Table) -> Result<String> {
        let layout = self.layout(table)?;
        layout.admit(write).map_err(|error| error.at(&table.name))?;
        let how = match write.action {
            Action::Append => "new Parquet files",
            Action::Delete => "files of equality deletes",
            _ if layout.needs_stored_rows(write) => {
                "the stored rows are read, and replaced by new Parquet files and equality deletes"
            }
            _ => "new Parquet files, and equality deletes for their keys",
        };
        let fields = Vec::from_iter(layout.spec.fields.iter().map(|it| it.name.as_str()));
        Ok(match fields.is_empty() {
            true => how.into(),
            false => format!("{how}, partitioned by {}", fields.join(", ")),
        })
    }

    fn check_overwrite(&self, write: &Write, table: &Table) -> Result<()> {
        if write.scope.is_some() && self.layout(table)?.has_other_specs {
            bail!(
                Unsupported,
                "{} has files from before its partitioning changed, which `targetScope` cannot tell apart; rewrite them",
                table.name
            );
        }
        Ok(())
    }

    fn sql(&self) -> Option<&dyn SqlDialect> {
        None
    }
}

impl Types for IcebergDialect {
    fn natural_type(&self, ty: Type, usage: ColumnUse) -> Option<(Type, String)> {
        Primitive::natural(ty, usage).map(|ty| (ty.holds(), ty.to_string()))
    }

    fn named_type(&self, name: &TypeName, usage: ColumnUse) -> Option<(Type, String)> {
        let ty = Primitive::named(name).filter(|ty| ty.suits(usage))?;
        Some((ty.holds(), ty.to_string()))
    }

    fn can_widen(&self, current: &Column, wider: &Column) -> bool {
        let types = Primitive::parse(&current.declared).zip(Primitive::parse(&wider.declared));
        types.is_some_and(|(current, wider)| current.widens_to(wider))
    }
}

//! Creates tables and changes their columns.

use redoflow_core::db::{Alteration, ColumnDefinition, TableChange, TableName};
use redoflow_core::{Result, bail, error};

use crate::catalog::{DELETE_OLD_METADATA, NewTable, OLD_METADATA_KEPT, Table};
use crate::format::metadata::{Properties, Schema, SchemaField, Update};
use crate::format::types::Primitive;
use crate::lake::{Lake, until_first};

pub fn apply(lake: &Lake, TableChange { table, alteration }: &TableChange) -> Result<()> {
    if let Alteration::Create { columns, key } = alteration {
        return create(lake, table, new_schema(columns, key));
    }
    until_first(table, || {
        let base = lake.require(table)?;
        match updates(&base, alteration)? {
            Some(updates) => Ok(lake.commit(&base, updates)?.map(drop)),
            None => Ok(Some(())),
        }
    })
}

fn create(lake: &Lake, name: &TableName, schema: Schema) -> Result<()> {
    let dialect = &lake.shared.dialect;
    let mut properties = usual_properties();
    properties.extend(dialect.options.table_properties.clone());
    let table = NewTable {
        spec: dialect.new_spec(name, &schema)?,
        schema,
        properties,
    };
    lake.catalog.create(name, table)
}

pub fn usual_properties() -> Properties {
    let properties = [(DELETE_OLD_METADATA, "true"), (OLD_METADATA_KEPT, "20")];
    properties
        .map(|(name, value)| (name.into(), value.into()))
        .into()
}

pub fn new_schema(columns: &[ColumnDefinition], key: &[String]) -> Schema {
    let fields = Vec::from_iter(columns.iter().zip(1..).map(|(it, id)| new_field(it, id)));
    let identifiers = fields.iter().filter(|field| key.contains(&field.name));
    Schema {
        schema_id: 0,
        identifier_field_ids: identifiers.map(|field| field.id).collect(),
        fields,
    }
}

fn new_field(column: &ColumnDefinition, id: i32) -> SchemaField {
    SchemaField {
        id,
        name: column.name.clone(),
        required: !column.nullable,
        ty: column.declared.as_str().into(),
        other: Default::default(),
    }
}

/// `None` if somebody has made the change already.
fn updates(table: &Table, alteration: &Alteration) -> Result<Option<Vec<Update>>> {
    let metadata = &table.metadata;
    let mut schema = metadata.schema().clone();
    let mut last_column_id = metadata.last_column_id;
    let has = |name: &str| metadata.schema().fields.iter().any(|it| it.name == name);
    match alteration {
        Alteration::Create { .. } => return Ok(None),
        Alteration::Add(ColumnDefinition { name, .. }) | Alteration::Rename(_, name)
            if has(name) =>
        {
            return Ok(None);
        }
        Alteration::Add(column) => {
            last_column_id += 1;
            schema.fields.push(new_field(column, last_column_id));
        }
        Alteration::Widen(column) => {
            let field = find(&mut schema, &column.name)?;
            let types = field.primitive().zip(Primitive::parse(&column.declared));
            match types.map(|(current, wider)| (current.ty, wider)) {
                Some((current, wider)) if current == wider => return Ok(None),
                Some((current, wider)) if current.widens_to(wider) => {
                    field.ty = wider.to_string().into()
                }
                _ => bail!(DatabaseBusy, "{} has been altered meanwhile", column.name),
            }
        }
        Alteration::AllowNulls(name) => find(&mut schema, name)?.required = false,
        Alteration::Rename(from, to) => find(&mut schema, from)?.name.clone_from(to),
    }
    schema.schema_id = 1 + metadata
        .schemas
        .iter()
        .map(|it| it.schema_id)
        .max()
        .unwrap_or(0);
    Ok(Some(vec![
        Update::AddSchema {
            schema,
            last_column_id,
        },
        Update::SetCurrentSchema { schema_id: -1 },
    ]))
}

fn find<'a>(schema: &'a mut Schema, name: &str) -> Result<&'a mut SchemaField> {
    let found = schema.fields.iter_mut().find(|field| field.name == name);
    found.ok_or_else(|| error!(DatabaseBusy, "{name} has been dropped meanwhile"))
}

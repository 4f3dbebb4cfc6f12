//! Describes the source to a target whose events do so in turn.

use redoflow_core::Result;
use redoflow_core::data::Column;
use redoflow_core::db::{Subject, Table};

use super::input::Input;
use super::request::Request;
use crate::plan::catalog::Catalog;
use crate::plan::columns::Mapper;
use crate::plan::key;

impl Request<'_> {
    /// `table` is the target.
    pub(super) async fn subject(
        &self,
        mapper: &Mapper<'_>,
        inputs: &[Input<'_>],
        table: &Table,
        source: &mut Catalog,
    ) -> Result<Subject> {
        let first = &inputs[0];
        let is_one_table = inputs.len() == 1 && first.from.table().is_some();
        let describe = |(place, mapped): (usize, &crate::plan::Mapped)| {
            let column = table.column(&mapped.target)?;
            let originals = inputs.iter().map(|input| input.mapped[place].read_column());
            Some(as_in_source(column, &Vec::from_iter(originals)))
        };
        let columns = first.mapped.iter().enumerate().filter_map(describe);
        Ok(Subject {
            product: self.planner.source_product,
            columns: columns.collect(),
            key: key::choose(mapper, &first.table, &first.mapped, &[])?,
            database: source.connection.database_name().await?,
            table: match is_one_table {
                true => first.table.name.clone(),
                false => self.target.clone(),
            },
        })
    }
}

/// `originals` has one for each source table, which is `None` where no column is read.
fn as_in_source(column: &Column, originals: &[Option<&Column>]) -> Column {
    let is_like_all = |first: &&Column| {
        let mut all = originals.iter();
        all.all(|other| other.is_some_and(|other| other.declared == first.declared))
    };
    let shared = originals[0].filter(is_like_all);
    Column {
        declared: shared.map_or(String::new(), |it| it.declared.clone()),
        nullable: originals.iter().any(|it| it.is_none_or(|it| it.nullable)),
        ..column.clone()
    }
}

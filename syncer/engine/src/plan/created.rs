//! Chooses the types of the columns that a target plan creates, adds or widens.
//!
//! A type that the spec names comes first. Between like databases a column keeps its type.
//! Otherwise it gets the usual type for its values, or a roomier one if the source has a value that
//! the usual one cannot hold.

use redoflow_core::Result;
use redoflow_core::data::{self, Batch, Column, Length, Twin, Type, Value};
use redoflow_core::db::{
    ColumnUse, Dialect, Narrowing, Outlet, Pool, Query, Relation, Scan, Table, TableName,
};

use super::catalog::Catalog;
use super::{Mapped, Origin, given_type};

/// One source table of a target plan.
pub(super) struct Origins<'a> {
    pub from: &'a Relation,
    pub table: &'a Table,
    pub mapped: &'a [Mapped],
    /// By mapped column: it is not as it was in the last run.
    pub changed: Vec<bool>,
}

/// What one mapped column needs, where that is not simply the type of its values.
#[derive(Default)]
pub(super) struct Choice {
    pub ty: Option<Type>,
    pub twin: Option<Twin>,
    /// The spec has named the type, and `twin` spells it.
    pub is_given: bool,
}

pub(super) struct Chooser<'a> {
    pub name: &'a TableName,
    pub existing: Option<&'a Table>,
    /// All have the same target columns, in the same order.
    pub inputs: &'a [Origins<'a>],
    pub key: &'a [String],
    pub where_sql: Option<&'a String>,
}

impl Chooser<'_> {
    /// One for each mapped column.
    pub async fn choose(&self, source: &mut Catalog, target: &mut Catalog) -> Result<Vec<Choice>> {
        let from = source.pool.clone();
        let to = target.pool.clone();
        let mut choices = Vec::new();
        let mut doubts = Vec::new();
        for (place, mapped) in self.inputs[0].mapped.iter().enumerate() {
            let current = self.existing.and_then(|table| table.column(&mapped.target));
            let in_key = self.key.contains(&mapped.target);
            if let Some(typed) = self.given_type(place) {
                let usage = ColumnUse::of(&mapped.target, self.key);
                let (ty, declared) = given_type::resolve(to.dialect(), typed, usage)
                    .map_err(|error| error.at(format_args!("{}.{}", self.name, mapped.target)))?;
                choices.push(Choice {
                    ty: Some(ty),
                    twin: Some(Twin::plain(&declared)),
                    is_given: true,
                });
                continue;
            }
            let mut choice = Choice::default();
            if let Some(original) = self
                .original(place)
                .filter(|_| from.dialect().is_like(to.dialect()))
            {
                let may_change = |current: &Column| {
                    current.custom_type && original.custom_type
                        || self.inputs.iter().any(|input| input.changed[place])
                };
                if current.is_none_or(may_change) && (!in_key || self.can_be_in_key(original)) {
                    let source = &mut *source.connection;
                    choice.twin = target
                        .connection
                        .twin(
                            source,
                            original,
                            &self.name.schema,
                            ColumnUse::of(&mapped.target, self.key),
                        )
                        .await?;
                }
                let refused = choice
                    .twin
                    .as_ref()
                    .and_then(|twin| twin.refused)
                    .filter(|_| current.is_none());
                if let Some(refused) = refused
                    && self.has_value(source, place, refused).await?
                {
                    choice.twin = None;
                }
            }
            if choice.twin.is_none() {
                let is_of_that_family = |ty: &Type| {
                    current.is_none_or(|it| {
                        std::mem::discriminant(&it.ty) == std::mem::discriminant(ty)
                    })
                };
                choice.ty =
                    other_family(mapped, from.dialect(), to.dialect()).filter(is_of_that_family);
                let key_columns = if in_key { self.key.len() } else { 0 };
                let narrowing = |input: &Origins<'_>| {
                    to.dialect().narrowing(input.mapped[place].ty, key_columns)
                };
                if let Some(narrowing) = self
                    .inputs
                    .iter()
                    .find_map(narrowing)
                    .filter(|_| current.is_none())
                {
                    choice.ty = Some(narrowing.usual);
                    doubts.push((place, narrowing));
                }
            }
            choices.push(choice);
        }
        for input in self.inputs {
            for (place, roomy) in self
                .find_misfits(&from, to.dialect(), input, &doubts)
                .await?
            {
                choices[place].ty = Some(roomy);
            }
        }
        Ok(choices)
    }

    /// The type that the spec names, if it names the same for every input that has the column.
    fn given_type(&self, place: usize) -> Option<&str> {
        let all = self.inputs.iter().map(|input| &input.mapped[place]);
        let mut types = all
            .filter(|mapped| !matches!(mapped.origin, Origin::Constant(None)))
            .map(|mapped| mapped.given_type.as_deref());
        let first = types.next()??;
        types.all(|other| other == Some(first)).then_some(first)
    }

    /// The source column, if every input has it with one type.
    fn original(&self, place: usize) -> Option<&Column> {
        let mut columns = self
            .inputs
            .iter()
            .map(|input| input.mapped[place].read_column());
        let first = columns.next()??;
        let is_the_same =
            |other: &Column| other.declared == first.declared && other.collation == first.collation;
        columns
            .all(|other| other.is_some_and(is_the_same))
            .then_some(first)
    }

    /// Some types have no index, and a collation may take two of the source's keys for one.
    /// The source's own unique index shows that neither is so.
    fn can_be_in_key(&self, column: &Column) -> bool {
        let is_unique = |input: &Origins<'_>| {
            input
                .table
                .indexes
                .iter()
                .any(|index| index.unique && index.columns.contains(&column.name))
        };
        match column.ty {
            _ if column.loose_collation => matches!(self.inputs, [only] if is_unique(only)),
            Type::Text { length: None, .. }
            | Type::Bytes { length: None }
            | Type::Json
            | Type::Other => self.inputs.iter().any(is_unique),
            _ => true,
        }
    }

    /// Whether some input has a row for which `test`, after the mapped column's name, holds.
    async fn has_value(&self, source: &mut Catalog, place: usize, test: &str) -> Result<bool> {
        let dialect = source.pool.sql()?;
        for input in self.inputs {
            let Some(column) = input.mapped[place].source_column() else {
                continue;
            };
            let scan =
                Scan::new(dialect, input.from.clone(), [column]).and(self.where_sql.cloned());
            let query = scan
                .and([format!("{} {test}", dialect.quote(&column.name))])
                .query(dialect);
            match source
                .connection
                .fetch(&Query {
                    sql: dialect.first_row(&query.sql),
                    ..query
                })
                .await
            {
                Ok(rows) if !rows.is_empty() => return Ok(true),
                Err(error) if error.reason.is_transient() => return Err(error),
                _ => {}
            }
        }
        Ok(false)
    }

    /// Reads the values that may not fit their usual type, and gives the place and roomy type of
    /// each column with one.
    async fn find_misfits(
        &self,
        source: &Pool,
        target: &dyn Dialect,
        input: &Origins<'_>,
        doubts: &[(usize, Narrowing)],
    ) -> Result<Vec<(usize, Type)>> {
        let mut items = Vec::new();
        let mut suspicions = Vec::new();
        let mut probed = Vec::new();
        for &(place, narrowing) in doubts {
            let (sql, column) = match &input.mapped[place].origin {
                Origin::Column(column) => (source.sql()?.quote(&column.name), column),
                Origin::Sql(sql, column) => (sql.clone(), column),
                Origin::Expression(_) | Origin::Constant(_) => continue,
            };
            suspicions.push(may_not_fit(&sql, column.ty, narrowing.holds));
            items.push((sql, column.clone()));
            probed.push((place, narrowing, Column::new("", narrowing.holds)));
        }
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let predicates = self
            .where_sql
            .cloned()
            .into_iter()
            .chain([suspicions.join(" OR ")])
            .collect();
        let query = Scan {
            from: input.from.clone(),
            items,
            predicates,
            conditions: Vec::new(),
            snapshot: None,
        }
        .query(source.sql()?);
        // Only size is in doubt here. What the target lacks altogether, no other type would hold.
        let limits = data::Limits {
            exponents: target.capabilities().limits.exponents.clone(),
            ..Default::default()
        };
        let (outlet, mut batches) = Outlet::channel(&query);
        let mut overflows = vec![false; probed.len()];
        let examine = async {
            while let Some(batch) = batches.recv().await {
                let mut scratch = Batch::new();
                for (index, value) in batch.rows().flat_map(|row| row.values().enumerate()) {
                    let from = query.columns[index].ty;
                    let is_unreadable =
                        matches!(value, Value::Bytes(_)) && !matches!(from, Type::Bytes { .. });
                    let fits =
                        data::fit(value, from, &probed[index].2, &limits, &mut scratch).is_ok();
                    overflows[index] |= !fits && !is_unreadable;
                }
            }
        };
        let mut connection = source.connect().await?;
        let (read, ()) = tokio::join!(connection.sql()?.read(&query, outlet), examine);
        // A lasting failure is met again, and reported, where the rows are read.
        if let Some(error) = read.err().filter(|error| error.reason.is_transient()) {
            return Err(error);
        }
        let overflowing = probed
            .iter()
            .zip(overflows)
            .filter(|(_, overflows)| *overflows);
        Ok(overflowing
            .map(|((place, narrowing, _), _)| (*place, narrowing.roomy))
            .collect())
    }
}

/// The type to create where the target's namesake of the source's type means something narrower.
fn other_family(mapped: &Mapped, source: &dyn Dialect, target: &dyn Dialect) -> Option<Type> {
    let from = &source.capabilities().limits;
    let to = &target.capabilities().limits;
    let column = mapped.read_column()?;
    match column.ty {
        Type::Time { digits } if !from.any_value && from.times.start() < to.times.start() => {
            Some(Type::Interval {
                months: false,
                day_time: Some(digits),
            })
        }
        _ => column.shown_as,
    }
}

/// A predicate, in SQL that every source has, that holds for all values which `holds` lacks and for
/// few others.
fn may_not_fit(sql: &str, from: Type, holds: Type) -> String {
    match (from, holds) {
        _ if from.is_exact_number() => {
            format!("{sql} <> ROUND({sql}, 18) OR ABS({sql}) >= 1000000000000000000")
        }
        (
            Type::Text { .. },
            Type::Text {
                length: Some(Length::Chars(most)),
                ..
            },
        )
        | (Type::Bytes { .. }, Type::Bytes { length: Some(most) }) => {
            format!("LENGTH({sql}) > {most}")
        }
        (
            Type::Text { padded: false, .. },
            Type::Text {
                length: Some(Length::Bytes(most)),
                ..
            },
        ) => {
            format!("LENGTH({sql}) > {}", most / 4)
        }
        _ => "1 = 1".into(),
    }
}

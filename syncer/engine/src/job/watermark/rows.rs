//! The predicates that select rows by their watermark.

use redoflow_core::Result;
use redoflow_core::data::{Column, Type};
use redoflow_core::db::{Dialect, Index, Scan, SqlDialect};
use redoflow_crds::Nulls;
use redoflow_crds::state::job::{Marks, Pass, Tail, Values};

use super::{Watch, bound};
use crate::copy::{literal_from_text, value_from_text};

pub(in crate::job) fn settled(marks: &Marks) -> Values {
    marks
        .iter()
        .filter_map(|(name, mark)| Some((name.clone(), mark.settled.as_ref()?.value.clone())))
        .collect()
}

impl Watch<'_> {
    /// The rows that `pass` reads, after passes that have left the marks `from`.
    pub fn predicate_of_pass(&self, from: &Marks, pass: &Pass) -> Result<Option<String>> {
        if pass.full {
            self.predicate_up_to(&pass.watermarks)
        } else {
            self.predicate(from, &pass.watermarks)
        }
    }

    pub fn predicate_up_to(&self, to: &Marks) -> Result<Option<String>> {
        self.predicate(&Marks::new(), to)
    }

    /// The rows between two sets of marks.
    fn predicate(&self, from: &Marks, to: &Marks) -> Result<Option<String>> {
        if self.is_keyless() {
            return Ok(Some(any_of(
                self.span((">", &settled(from)), ("<=", &settled(to)))?,
            )));
        }
        let mut alternatives = Vec::new();
        for column in &self.mapping.watermark {
            let mut terms = Vec::from_iter(self.start(column)?);
            if let Some(lower) = from
                .get(&column.name)
                .and_then(|mark| mark.settled.as_ref())
            {
                // A row that ties with the mark may have come after it was noted.
                let operator = if self.is_unique_id(column) { ">" } else { ">=" };
                terms.push(self.compare(column, operator, bound::read_from(lower, column)?)?);
            }
            if terms.is_empty() && self.spec.nulls() == Nulls::Read {
                return Ok(None);
            }
            terms.extend(
                terms
                    .is_empty()
                    .then(|| format!("{} IS NOT NULL", self.name(column))),
            );
            alternatives.push(terms.join(" AND "));
        }
        alternatives.extend(self.all_unset());
        Ok(Some(any_of(alternatives)))
    }

    /// [`Watch::all_null`], where MySQL's `0000-00-00` counts as NULL.
    fn all_unset(&self) -> Option<String> {
        let mut tests = Vec::new();
        for column in &self.mapping.watermark {
            let mut ways = Vec::from_iter(self.source.dialect().zero_time(column));
            ways.extend(
                column
                    .nullable
                    .then(|| format!("{} IS NULL", self.name(column))),
            );
            if ways.is_empty() {
                return None;
            }
            tests.push(format!("({})", any_of(ways)));
        }
        (self.spec.nulls() == Nulls::Read).then(|| tests.join(" AND "))
    }

    /// The rows from `from` to `to`, both included, and those that no mark ever covers: NULL, and
    /// `infinity`.
    pub fn rows_between(&self, from: &Values, to: &Values) -> Result<Scan> {
        Ok(self.scan.clone().and([any_of(self.between(from, to)?)]))
    }

    /// The rows at and above `marks`.
    pub fn rows_from(&self, marks: &Values) -> Result<Scan> {
        Ok(self.scan.clone().and([self.any_column(">=", marks)?]))
    }

    /// The rows that `watermark.start` leaves out, if it is set.
    pub fn rows_before_start(&self) -> Result<Option<Scan>> {
        let Some(start) = &self.spec.start else {
            return Ok(None);
        };
        let mut terms = Vec::new();
        for column in &self.mapping.watermark {
            terms.push(format!(
                "{} OR {} IS NULL",
                self.compare(column, "<", &start.0)?,
                self.name(column)
            ));
        }
        terms.push(
            self.mapping
                .watermark
                .iter()
                .map(|column| self.name(column) + " IS NOT NULL")
                .collect::<Vec<_>>()
                .join(" OR "),
        );
        Ok(Some(self.scan.clone().and(terms)))
    }

    /// Selects the rows that are past `tail`. An earlier release, which counted no ties, wrote none
    /// without a watermark.
    pub fn beyond(&self, tail: &Tail) -> Result<String> {
        let mut alternatives = vec![self.any_column(">", &tail.to)?];
        alternatives.extend(self.all_null().filter(|_| tail.ties.is_none()));
        Ok(any_of(alternatives))
    }

    /// `None` where there can be no such rows.
    pub(super) fn rows_behind(&self, tail: &Tail) -> Result<Option<Scan>> {
        Ok(self.scan_of(self.span((">=", &tail.from), ("<", &tail.to))?))
    }

    pub(super) fn rows_tied(&self, tail: &Tail) -> Result<Option<Scan>> {
        Ok(self.scan_of(self.between(&tail.to, &tail.to)?))
    }

    pub(super) async fn has_rows_up_to(&self, marks: &Marks) -> Result<bool> {
        match self.scan_of(self.span((">", &Values::new()), ("<=", &settled(marks)))?) {
            Some(scan) => self.source.has_rows(&scan).await,
            None => Ok(false),
        }
    }

    /// Selects the rows in which some column compares with its value as `operator` says.
    pub(super) fn any_column(&self, operator: &str, values: &Values) -> Result<String> {
        let mut alternatives = Vec::new();
        for column in &self.mapping.watermark {
            alternatives.extend(
                values
                    .get(&column.name)
                    .map(|value| self.compare(column, operator, value))
                    .transpose()?,
            );
        }
        Ok(any_of(alternatives))
    }

    fn scan_of(&self, alternatives: Vec<String>) -> Option<Scan> {
        (!alternatives.is_empty()).then(|| self.scan.clone().and([any_of(alternatives)]))
    }

    fn between(&self, from: &Values, to: &Values) -> Result<Vec<String>> {
        let mut alternatives = self.span((">=", from), ("<=", to))?;
        alternatives.extend(self.all_unset());
        for column in &self.mapping.watermark {
            alternatives.extend(
                bound::end_of_time(column.ty)
                    .map(|end| self.compare(column, ">", &end))
                    .transpose()?,
            );
        }
        Ok(alternatives)
    }

    /// Alternatives that select the rows in which some column is past its lower value, and none is
    /// past its upper one. So a row falls into one of two adjoining spans, however many columns it
    /// has.
    fn span(
        &self,
        (above, from): (&str, &Values),
        (below, to): (&str, &Values),
    ) -> Result<Vec<String>> {
        let mut alternatives = Vec::new();
        for column in &self.mapping.watermark {
            let (lower, Some(upper)) = (from.get(&column.name), to.get(&column.name)) else {
                continue;
            };
            if lower == Some(upper) && (above, below) != (">=", "<=") {
                continue;
            }
            let mut terms = Vec::from_iter(self.start(column)?);
            match lower {
                Some(lower) => terms.push(self.compare(column, above, lower)?),
                None => terms.extend(self.past_zero_time(column)),
            }
            terms.push(self.compare(column, below, upper)?);
            for other in self
                .mapping
                .watermark
                .iter()
                .filter(|other| other.name != column.name)
            {
                let mut ways = vec![format!("{} IS NULL", self.name(other))];
                ways.extend(
                    to.get(&other.name)
                        .map(|upper| self.compare(other, below, upper))
                        .transpose()?,
                );
                ways.extend(
                    self.spec
                        .start
                        .as_ref()
                        .map(|start| self.compare(other, "<", &start.0))
                        .transpose()?,
                );
                terms.push(format!("({})", any_of(ways)));
            }
            alternatives.push(terms.join(" AND "));
        }
        Ok(alternatives)
    }

    /// Leaves the rows with MySQL's `0000-00-00` to [`Watch::all_unset`], where that selects them.
    fn past_zero_time(&self, column: &Column) -> Option<String> {
        let is_zero = self.source.dialect().zero_time(column)?;
        self.all_unset().map(|_| format!("NOT ({is_zero})"))
    }

    /// The target's rows from about `from` on, or all of them if it cannot tell.
    pub fn target_rows(&self, dialect: &dyn Dialect, from: &Values) -> Result<Scan> {
        let recent = match dialect.sql() {
            Some(sql) => self.narrowing(sql, from, |name| self.target_plan.table.column(name))?,
            None => None,
        };
        Ok(self
            .target_plan
            .owned_rows(dialect, &self.target_plan.write.columns)
            .and(recent))
    }

    /// Predicates for another table that keep at least the rows which equal some of
    /// [`Watch::rows_between`]. `counterpart` gives its column that holds what a target column
    /// does.
    pub fn narrowing<'c>(
        &self,
        dialect: &dyn SqlDialect,
        from: &Values,
        counterpart: impl Fn(&str) -> Option<&'c Column>,
    ) -> Result<Option<String>> {
        let mut alternatives = Vec::new();
        let mut nulls = Vec::new();
        for column in &self.mapping.watermark {
            let other = self
                .stored_as(column)
                .and_then(&counterpart)
                .filter(|other| is_alike(column.ty, other.ty));
            let Some((other, lower)) = other.zip(from.get(&column.name)) else {
                return Ok(None);
            };
            alternatives.push(compare(dialect, other, ">=", &bound::just_before(lower))?);
            let is_null = format!("{} IS NULL", dialect.quote(&other.name));
            nulls.push(format!(
                "({})",
                any_of(
                    [is_null]
                        .into_iter()
                        .chain(dialect.zero_time(other))
                        .collect()
                )
            ));
        }
        alternatives.extend(self.all_unset().map(|_| nulls.join(" AND ")));
        Ok(Some(any_of(alternatives)))
    }

    pub(super) fn is_unique_id(&self, column: &Column) -> bool {
        let is_its_own = |index: &Index| index.unique && index.columns == [column.name.clone()];
        column.ty.is_exact_number() && self.mapping.table.indexes.iter().any(is_its_own)
    }

    /// Selects the rows without any watermark, if there can be any and they are wanted.
    pub(super) fn all_null(&self) -> Option<String> {
        let columns = &self.mapping.watermark;
        let tests: Vec<_> = columns
            .iter()
            .map(|column| format!("{} IS NULL", self.name(column)))
            .collect();
        (self.spec.nulls() == Nulls::Read && columns.iter().all(|column| column.nullable))
            .then(|| tests.join(" AND "))
    }

    pub(super) fn start(&self, column: &Column) -> Result<Option<String>> {
        let Some(start) = &self.spec.start else {
            return Ok(None);
        };
        value_from_text(&start.0, column).map_err(|error| error.at("watermark.start"))?;
        self.compare(column, ">=", &start.0).map(Some)
    }

    pub(super) fn name(&self, column: &Column) -> String {
        let dialect = self.source.dialect();
        dialect.ordered(&dialect.quote(&column.name), column)
    }

    pub(super) fn compare(&self, column: &Column, operator: &str, text: &str) -> Result<String> {
        compare(self.source.dialect(), column, operator, text)
    }
}

fn compare(
    dialect: &dyn SqlDialect,
    column: &Column,
    operator: &str,
    text: &str,
) -> Result<String> {
    let name = dialect.ordered(&dialect.quote(&column.name), column);
    Ok(format!(
        "{name} {operator} {}",
        dialect.ordered(&literal_from_text(dialect, text, column)?, column)
    ))
}

fn any_of(alternatives: Vec<String>) -> String {
    if alternatives.is_empty() {
        "1 = 0".into()
    } else {
        alternatives.join(" OR ")
    }
}

/// A value of one type keeps its spelling and its order in the other.
fn is_alike(one: Type, other: Type) -> bool {
    match one.is_exact_number() {
        true => other.is_exact_number(),
        false => std::mem::discriminant(&one) == std::mem::discriminant(&other),
    }
}

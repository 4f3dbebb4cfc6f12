//! Types expressions, and makes Oracle's implicit conversions explicit.

use std::rc::Rc;

use super::{Condition, Expr, Planner, Subquery, Typed};
use crate::error::Result;
use crate::exec::Env;
use crate::redo::MINING_OPTIONS;
use crate::sql::ast::{self, Comparison, Name};
use crate::value::{Type, Value, convert, fit};

impl Typed {
    pub fn constant(value: Value, ty: Type) -> Self {
        Self {
            expr: Expr::Constant(value),
            ty,
        }
    }

    /// A function that gives NULL for any NULL argument.
    pub fn call(
        ty: Type,
        args: Vec<Self>,
        function: impl Fn(&[Value], &Env) -> Result<Value> + 'static,
    ) -> Self {
        let args = args.into_iter().map(|arg| arg.expr).collect();
        Self {
            expr: Expr::Call {
                function: Rc::new(function),
                args,
                strict: true,
            },
            ty,
        }
    }

    pub fn taking_nulls(mut self) -> Self {
        if let Expr::Call { strict, .. } = &mut self.expr {
            *strict = false;
        }
        self
    }

    pub fn converted(self, to: Type) -> Result<Self> {
        let from = self.ty;
        from.check_convertible(to)?;
        if from.is_stored_like(to) {
            return Ok(Self { ty: to, ..self });
        }
        Ok(Self::call(to, vec![self], move |args, env| {
            convert(args[0].clone(), from, to, &env.session.nls)
        }))
    }

    fn cast(self, to: Type) -> Result<Self> {
        let from_text = self.ty.is_text();
        Ok(Self::call(to, vec![self.converted(to)?], move |args, _| {
            let mut value = args[0].clone();
            loop {
                match (fit(value.clone(), to, &String::new), to) {
                    // CAST cuts text short without a word.
                    (Err(_), Type::Text { size, .. }) if from_text => {
                        let text = value.text();
                        value = text
                            .chars()
                            .take((text.chars().count() - 1).min(size as usize))
                            .collect::<String>()
                            .into();
                    }
                    (Err(error), _) if error.code() == 12899 => {
                        bail!(25137, "Data value out of range")
                    }
                    (result, _) => return result,
                }
            }
        }))
    }

    pub fn comparable(self) -> Result<Self> {
        if self.ty.is_long() {
            bail!(997, "illegal use of LONG datatype");
        } else if !self.ty.is_comparable() {
            bail!(
                932,
                "inconsistent datatypes: expected - got {}",
                self.ty.name()
            );
        }
        Ok(self)
    }

    pub fn compared(self, how: Comparison, other: Self) -> Result<Condition> {
        let left = self.comparable()?;
        let right = other.comparable()?;
        let ty = common_type(left.ty, right.ty)?;
        let padded = left.ty.is_padded() && right.ty.is_padded();
        let side = |side: Self| match side.ty {
            _ if padded => Ok(Self::call(ty, vec![side], |args, _| {
                Ok(Value::Text(args[0].text().trim_end_matches(' ').into()))
            })),
            Type::Text { .. } if ty.is_text() => Ok(side),
            _ => side.converted(ty),
        };
        Ok(Condition::Compare(how, side(left)?.expr, side(right)?.expr))
    }
}

/// The type in which Oracle compares two values.
pub fn common_type(a: Type, b: Type) -> Result<Type> {
    let rank = |ty: Type| match ty {
        Type::Null => 0,
        Type::Raw(_) => 1,
        Type::Text {
            national: false, ..
        } => 2,
        Type::Text { .. } => 3,
        Type::BinaryFloat | Type::Timestamp(_) => 5,
        Type::BinaryDouble | Type::TimestampLtz(_) => 6,
        Type::TimestampTz(_) => 7,
        _ => 4,
    };
    let (low, high) = if rank(a) < rank(b) { (a, b) } else { (b, a) };
    low.check_convertible(high).map(|()| high.widest())
}

/// The type of values that must be of one family, such as the branches of a CASE.
pub fn family_type(mut types: impl Iterator<Item = Type>) -> Result<Type> {
    types.try_fold(Type::Null, |a, b| {
        if a != Type::Null
            && b != Type::Null
            && (a.is_text() != b.is_text() || a.is_lob() != b.is_lob())
        {
            bail!(
                932,
                "inconsistent datatypes: expected {} got {}",
                a.name(),
                b.name()
            );
        }
        if a == b || a == Type::Null {
            Ok(b)
        } else {
            common_type(a, b)
        }
    })
}

pub fn case(branches: Vec<(Condition, Typed)>, otherwise: Typed, ty: Type) -> Result<Typed> {
    let branches = branches
        .into_iter()
        .map(|(test, value)| Ok((test, value.converted(ty)?.expr)))
        .collect::<Result<_>>()?;
    Ok(Typed {
        expr: Expr::Case(branches, otherwise.converted(ty)?.expr.into()),
        ty,
    })
}

impl Planner<'_> {
    pub fn expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        if self.scope().in_output && self.scope().group_by.contains(expr) {
            return self.outside_output(|planner| planner.expr(expr));
        }
        match expr {
            ast::Expr::Literal(value, ty) => Ok(Typed::constant(value.clone(), *ty)),
            ast::Expr::Bind(index) => Ok(self.variable(*index)),
            ast::Expr::Path(path) => self.path(path),
            ast::Expr::Call(call) => self.call(call),
            ast::Expr::Named(_, value) => self.expr(value),
            // The call keeps the column's index, which is in another collation, from being used.
            ast::Expr::Binary(value) => {
                let value = self.expr(value)?;
                Ok(Typed::call(value.ty, vec![value], |args, _| {
                    Ok(args[0].clone())
                }))
            }
            ast::Expr::Cast(value, ty) => self.expr(value)?.cast(*ty),
            ast::Expr::Case(branches, otherwise) => {
                let branch = |(test, value): &(ast::Expr, ast::Expr)| {
                    Ok((self.condition(test)?, self.expr(value)?))
                };
                let branches: Vec<_> = branches.iter().map(branch).collect::<Result<_>>()?;
                let otherwise = self.expr(otherwise)?;
                let ty = family_type(
                    branches
                        .iter()
                        .map(|(_, value)| value.ty)
                        .chain([otherwise.ty]),
                )?;
                case(branches, otherwise, ty)
            }
            ast::Expr::Subquery(query) => {
                let subquery = self.subquery(query)?;
                let [column] = &subquery.query.columns[..] else {
                    bail!(913, "too many values")
                };
                Ok(Typed {
                    ty: column.ty,
                    expr: Expr::Subquery(subquery.into()),
                })
            }
            _ => bail!(
                907,
                "missing right parenthesis (a condition or a list is no value)"
            ),
        }
    }

    pub fn exprs(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Typed>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn outside_output<T>(
        &mut self,
        plan: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = std::mem::replace(&mut self.scope().in_output, false);
        let planned = plan(self);
        self.scope().in_output = before;
        planned
    }

    pub fn condition(&mut self, expr: &ast::Expr) -> Result<Condition> {
        let mut all = |parts: &[ast::Expr]| {
            parts
                .iter()
                .map(|part| self.condition(part))
                .collect::<Result<_>>()
        };
        Ok(match expr {
            ast::Expr::And(parts) => Condition::And(all(parts)?),
            ast::Expr::Or(parts) => Condition::Or(all(parts)?),
            ast::Expr::Compare(_, left, _) if left.members().len() > 1 => {
                bail!(1796, "this operator cannot be used with lists")
            }
            ast::Expr::Compare(how, left, right) if self.ignores_case([left, right]) => {
                let upper = |side: &ast::Expr| ast::Expr::call("UPPER", vec![side.clone()]);
                self.expr(&upper(left))?
                    .compared(*how, self.expr(&upper(right))?)?
            }
            ast::Expr::Compare(how, left, right) => {
                self.expr(left)?.compared(*how, self.expr(right)?)?
            }
            ast::Expr::Not(inner) => Condition::Not(self.condition(inner)?.into()),
            ast::Expr::IsNull(value) => Condition::IsNull(self.expr(value)?.expr),
            ast::Expr::Like(args) => {
                let matched = self.expr(&ast::Expr::call("LIKE", args.clone()))?;
                Condition::Compare(Comparison::Eq, matched.expr, Expr::Constant(1.into()))
            }
            ast::Expr::Exists(query) => Condition::Exists(self.subquery(query)?.into()),
            ast::Expr::In(left, query) => {
                let left = self.exprs(left.members())?;
                let mut subquery = self.subquery(query)?;
                if left.len() != subquery.query.columns.len() {
                    bail!(913, "too many values");
                }
                let mut values = Vec::new();
                for (position, value) in left.into_iter().enumerate() {
                    let ty = common_type(value.ty, subquery.query.columns[position].ty)?;
                    subquery.query.convert_column(position, ty)?;
                    values.push(value.converted(ty)?.comparable()?.expr);
                }
                Condition::In(values, subquery.into())
            }
            _ => bail!(920, "invalid relational operator"),
        })
    }

    /// A collation that is named outranks a column's.
    fn ignores_case(&self, sides: [&ast::Expr; 2]) -> bool {
        let is_caseless = |side: &&ast::Expr| {
            let ast::Expr::Path(path) = side else {
                return false;
            };
            let (name, qualifiers) = path.split_last().expect("a path has a name");
            let relations = self.scopes.iter().rev().flat_map(|scope| &scope.relations);
            let relations = relations
                .filter(|it| qualifiers.is_empty() || it.alias.as_ref() == qualifiers.last());
            relations
                .flat_map(|it| &it.columns)
                .find(|it| it.name == *name)
                .is_some_and(|it| it.ignores_case)
        };
        sides.iter().any(is_caseless)
            && !sides
                .iter()
                .any(|side| matches!(side, ast::Expr::Binary(_)))
    }

    pub(super) fn subquery(&mut self, query: &ast::Query) -> Result<Subquery> {
        let memo = self.new_frame();
        let first_read = self.reads.len();
        let query = self.query(query)?;
        let outer = self.reads[first_read..]
            .iter()
            .map(|(frame, _)| *frame)
            .filter(|frame| *frame < memo)
            .collect();
        Ok(Subquery { query, outer, memo })
    }

    /// A longer string is bound as a LONG, which only a LOB or LONG column takes.
    fn variable(&self, index: usize) -> Typed {
        let ty = self.variables.types[index];
        let limit = if ty.is_lob() || !self.variables.declared.is_empty() {
            usize::MAX
        } else {
            Type::longest_string() as usize
        };
        Typed {
            expr: Expr::Variable(index, limit),
            ty,
        }
    }

    /// The position of a bind or variable that takes a value.
    pub fn output(variables: super::Variables, target: &ast::Expr) -> Result<usize> {
        let first = variables.types.len() - variables.declared.len();
        match target {
            ast::Expr::Bind(index) => Some(*index),
            ast::Expr::Path(path) => variables
                .declared
                .iter()
                .rposition(|(name, _)| path[..] == [name.as_str()])
                .map(|at| first + at),
            _ => None,
        }
        .ok_or_else(|| {
            ora!(
                6550,
                "line 1, column 1:\nPLS-00363: expression cannot be used as an assignment target"
            )
        })
    }

    fn path(&mut self, path: &[String]) -> Result<Typed> {
        if let Some(column) = self.column(path)? {
            return Ok(column);
        } else if let Ok(index) = Self::output(self.variables, &ast::Expr::Path(path.to_vec())) {
            return Ok(self.variable(index));
        }
        let parts: Vec<&str> = path.iter().map(String::as_str).collect();
        let name = parts.strip_prefix(&["SYS"]).unwrap_or(&parts).join(".");
        let option = name
            .strip_prefix("DBMS_LOGMNR.")
            .and_then(|name| MINING_OPTIONS.iter().find(|(option, _)| *option == name));
        match (option, &parts[..]) {
            (Some((_, value)), _) => Ok(Typed::constant((*value).into(), Type::NUMBER)),
            (_, ["ROWNUM"]) => {
                let frame = self.scope().rownum.unwrap_or(self.frames);
                self.frames = self.frames.max(frame + 1);
                self.scope().rownum = Some(frame);
                Ok(Typed {
                    expr: Expr::Column { frame, column: 0 },
                    ty: Type::NUMBER,
                })
            }
            (_, [schema @ .., name, which @ ("NEXTVAL" | "CURRVAL")]) => self.sequence(
                &Name {
                    schema: schema.first().map(ToString::to_string),
                    name: name.to_string(),
                },
                *which == "NEXTVAL",
            ),
            _ => match self.constant(&name) {
                Some(constant) => constant,
                None => bail!(904, "\"{}\": invalid identifier", path.join("\".\"")),
            },
        }
    }

    fn sequence(&self, name: &Name, advance: bool) -> Result<Typed> {
        let key = self
            .db
            .resolve(self.session.container, &self.schema, name)?;
        let (id, sequence) = match self.db.sequences().find(|found| found.0 == key) {
            Some((_, id, sequence)) if self.db.may(&self.user, "SELECT", &key) => {
                (id, sequence.clone())
            }
            _ => bail!(2289, "sequence does not exist"),
        };
        Ok(Typed::call(Type::NUMBER, Vec::new(), move |_, env| {
            let mut drawn = env.session.drawn.borrow_mut();
            if advance {
                drawn.insert(id, sequence.next()?);
            }
            drawn
                .get(&id)
                .map(|value| Value::from(*value))
                .ok_or_else(|| ora!(8002, "sequence CURRVAL is not yet defined in this session"))
        }))
    }

    /// Looks in the innermost scope first.
    fn column(&mut self, path: &[String]) -> Result<Option<Typed>> {
        let name = &path[path.len() - 1];
        let qualifier = path.len().checked_sub(2).map(|at| &path[at]);
        for scope in self.scopes.iter_mut().rev() {
            let relations = scope
                .relations
                .iter()
                .filter(|relation| qualifier.is_none() || relation.alias.as_ref() == qualifier);
            let mut found = relations.filter_map(|relation| {
                let frame = relation.frame;
                let (column, expr, ty) = match (
                    relation
                        .columns
                        .iter()
                        .position(|column| column.name == *name),
                    name.as_str(),
                ) {
                    (Some(column), _) => (
                        column,
                        Expr::Column { frame, column },
                        relation.columns[column].ty,
                    ),
                    (_, "ROWID") => {
                        let data_object_id = self.db.tables[relation.table?].data_object_id;
                        (
                            super::ROWID,
                            Expr::RowId {
                                frame,
                                data_object_id,
                            },
                            Type::RowId,
                        )
                    }
                    (_, "ORA_ROWSCN") => (
                        super::ROWID,
                        relation.table.map(|_| Expr::RowScn { frame })?,
                        Type::NUMBER,
                    ),
                    _ => return None,
                };
                Some((frame, column, Typed { expr, ty }))
            });
            let Some((frame, column, typed)) = found.next() else {
                continue;
            };
            if found.next().is_some() {
                bail!(918, "column ambiguously defined");
            }
            scope.reads_ungrouped |= scope.in_output
                && !scope
                    .group_keys
                    .iter()
                    .any(|key| key.column_of(frame) == Some(column));
            self.reads.push((frame, column));
            return Ok(Some(typed));
        }
        Ok(None)
    }
}

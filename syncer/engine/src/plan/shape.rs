//! The target table as a target plan needs it, and the DDL that gets it there.

use redoflow_core::data::{Column, Length, Twin, Type};
use redoflow_core::db::{ColumnUse, Ddl, Dialect, Index, Table, TableName};
use redoflow_core::names::UNDER_COLUMNS;
use redoflow_core::{Result, bail, error};
use redoflow_crds::SchemaChanges;

const TOO_NARROW: &str = "is too narrow in the column";
/// In Oracle, for a column that no LOB can replace.
const LONGEST_VARCHAR: u32 = 4000;

pub(super) struct Shape<'a> {
    dialect: &'a dyn Dialect,
    schema_changes: SchemaChanges,
    exists: bool,
    table: Table,
    /// The columns from here on are yet to be created.
    first_new: usize,
    /// What runs before they are.
    statements: Vec<Ddl>,
}

/// What a target plan puts into one column.
pub(super) struct Need<'a> {
    pub name: &'a str,
    pub ty: Type,
    pub nullable: bool,
    /// How many columns the key has that it is part of. 0 outside the key.
    pub key_columns: usize,
    /// The source column is not as it was in the last run.
    pub changed: bool,
    /// In the last run the source column had the type that the target's has.
    pub was_alike: bool,
    /// In the last run its values were of another [`super::family::Family`].
    pub has_changed_family: bool,
    /// The type that the spec names, or the source column's own where the target is the same kind
    /// of database.
    pub twin: Option<&'a Twin>,
}

impl<'a> Need<'a> {
    /// A nullable column that copies no source column.
    pub fn plain(name: &'a str, ty: Type) -> Self {
        Need {
            name,
            ty,
            nullable: true,
            key_columns: 0,
            changed: false,
            was_alike: false,
            has_changed_family: false,
            twin: None,
        }
    }

    fn usage(&self) -> ColumnUse {
        if self.in_key() {
            ColumnUse::Key
        } else {
            ColumnUse::Value
        }
    }

    fn in_key(&self) -> bool {
        self.key_columns > 0
    }
}

impl<'a> Shape<'a> {
    pub fn new(
        dialect: &'a dyn Dialect,
        schema_changes: SchemaChanges,
        name: &TableName,
        existing: Option<Table>,
    ) -> Self {
        let exists = existing.is_some();
        let mut table = existing.unwrap_or_else(|| Table {
            name: name.clone(),
            ..Table::default()
        });
        let statements = Ddl::statements(std::mem::take(&mut table.unfinished_ddl));
        Shape {
            dialect,
            schema_changes,
            exists,
            first_new: table.columns.len(),
            table,
            statements,
        }
    }

    /// Makes room for `need`, by adding or widening a column.
    pub fn provide(&mut self, need: &Need<'_>) -> Result<()> {
        let Some(position) = self
            .table
            .columns
            .iter()
            .position(|column| column.name == need.name)
        else {
            return self.add(need);
        };
        let is_new = position >= self.first_new;
        if !is_new && self.schema_changes == SchemaChanges::Ignore {
            return Ok(());
        }
        if let Some(twin) = need
            .twin
            .filter(|twin| !is_new && !twin.extensions.is_empty())
        {
            let extensions = Ddl::statements(twin.extensions.clone());
            self.require_consent(&extensions, TOO_NARROW, need)?;
            self.add_once(extensions);
        }
        if !is_new && !need.changed {
            return Ok(());
        }
        self.table.columns[position].nullable |= is_new && need.nullable && !need.in_key();
        let current = &self.table.columns[position];
        let Some(mut wider) = self.wider(current, need, is_new) else {
            return Ok(());
        };
        if !is_new {
            if let Some(sql) = self.dialect.sql() {
                wider = sql.reachable_from(current, wider);
            }
            let mut statements = self.dialect.widening(&self.table.name, current, &wider);
            if statements.is_empty() && self.table.replaceable_columns.contains(&wider.name) {
                statements = self
                    .dialect
                    .require_sql()?
                    .replace_column(&self.table.name, &wider);
            }
            if statements.is_empty()
                && let Some(longest) = self.longest_varchar(current, need)
            {
                statements = self.dialect.widening(&self.table.name, current, &longest);
                wider = longest;
            }
            if let Some(reader) = self.table.pinned_columns.get(need.name) {
                tracing::warn!(
                    "{}.{} is not widened, since {reader} reads it; for values that need it, drop that and {}",
                    self.table.name,
                    need.name,
                    self.dialect.how_to_alter(&statements)
                );
                statements.clear();
            }
            if statements.is_empty() {
                return Ok(());
            }
            self.require_consent(&statements, TOO_NARROW, need)?;
            self.statements.extend(statements);
        }
        self.table.columns[position] = wider;
        Ok(())
    }

    /// As it will be once the DDL has run.
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.table.column(name)
    }

    /// The table, and its DDL.
    pub fn finish(mut self, key: &[String]) -> (Table, Result<Vec<Ddl>>) {
        if !self.exists && !key.is_empty() {
            self.table.indexes.push(Index::primary(key.to_vec()));
        }
        let ddl = self.ddl();
        (self.table, ddl)
    }

    fn ddl(&mut self) -> Result<Vec<Ddl>> {
        if self.table.columns.len() > self.first_new {
            self.dialect.fit_table(&mut self.table, self.first_new)?;
        }
        if self.dialect.capabilities().takes_events() {
            return Ok(Vec::new());
        }
        let mut ddl = std::mem::take(&mut self.statements);
        if !self.exists {
            ddl.extend(self.dialect.creation(&self.table));
            return Ok(ddl);
        }
        for column in &self.table.columns[self.first_new..] {
            ddl.extend(self.dialect.addition(&self.table.name, column));
        }
        Ok(ddl)
    }

    fn add(&mut self, need: &Need<'_>) -> Result<()> {
        let mut column = self.natural(need)?;
        let mut prerequisites = Vec::new();
        if let Some(twin) = need.twin {
            let declared = format!("{}{}", twin.declared, twin.attributes);
            column = Column {
                ty: need.ty,
                declared,
                collation: twin.collation.clone(),
                ..column
            };
            prerequisites = Ddl::statements([&twin.creations[..], &twin.extensions].concat());
        }
        if self.exists {
            let addition = self.dialect.addition(&self.table.name, &column);
            let statements = [prerequisites.clone(), addition].concat();
            self.require_consent(&statements, "has no column", need)?;
        }
        self.add_once(prerequisites);
        self.table.columns.push(column);
        Ok(())
    }

    /// `current` with a type that also holds the values of `need`, if it lacks some.
    fn wider(&self, current: &Column, need: &Need<'_>, is_new: bool) -> Option<Column> {
        let retyped = |ty, declared: &str| Column {
            ty,
            declared: declared.to_owned(),
            ..current.clone()
        };
        if has_become_text(current, need) {
            let text = self.natural(need).ok()?;
            return Some(retyped(text.ty, &text.declared));
        }
        let mut ty = union(current.ty, need.ty);
        // An index that exists cannot be made for longer keys than it has room for.
        let key_room = self
            .dialect
            .narrowing(Type::TEXT, need.key_columns)
            .filter(|_| need.in_key() && !is_new);
        if let (Some(room), Some(wanted @ Type::Text { .. })) = (key_room, ty)
            && union(room.holds, wanted).is_some()
        {
            ty = union(current.ty, room.holds);
        }
        if let Some(twin) = need
            .twin
            .filter(|twin| twin.creations.is_empty() && !is_new)
        {
            let same = retyped(need.ty, &twin.declared);
            let is_followed = need.was_alike && same.declared != current.declared;
            // A decimal would hold the values of a signed and an unsigned type, but cannot be an
            // AUTO_INCREMENT.
            let is_larger_integer = matches!(
                (current.ty, need.ty),
                (Type::Int { bits, .. }, Type::Int { bits: more, .. }) if more >= bits
            ) && current.ty != need.ty;
            if ty == Some(need.ty)
                || is_followed && (is_larger_integer || self.dialect.holds_more(&same, current))
            {
                return Some(same);
            }
            // Neither type holds the other's values, as when an enum has lost one label and gained
            // another.
            if is_followed && current.ty == Type::Other && !self.dialect.holds_more(current, &same)
            {
                let text = self
                    .natural(&Need {
                        ty: Type::TEXT,
                        ..*need
                    })
                    .ok()?;
                return Some(retyped(text.ty, &text.declared));
            }
        }
        let natural = self.natural(&Need { ty: ty?, ..*need }).ok()?;
        (union(current.ty, natural.ty) == Some(natural.ty))
            .then(|| retyped(natural.ty, &natural.declared))
    }

    /// The next best for a text column that cannot be changed into a LOB, if it is longer than
    /// `current`.
    fn longest_varchar(&self, current: &Column, need: &Need<'_>) -> Option<Column> {
        let longest = Need {
            ty: Type::varchar(LONGEST_VARCHAR),
            twin: None,
            ..*need
        };
        let is_short = matches!(current.ty, Type::Text { length: Some(Length::Chars(most) | Length::Bytes(most)), .. } if most < LONGEST_VARCHAR);
        let wider = self.wider(current, &longest, false).filter(|_| is_short)?;
        Some(self.dialect.sql()?.reachable_from(current, wider))
    }

    /// Columns may share a type that is yet to be created or extended.
    fn add_once(&mut self, statements: Vec<Ddl>) {
        for statement in statements {
            if !self.statements.contains(&statement) {
                self.statements.push(statement);
            }
        }
    }

    fn require_consent(&self, statements: &[Ddl], fault: &str, need: &Need<'_>) -> Result<()> {
        if self.exists && self.schema_changes == SchemaChanges::Stop {
            bail!(
                SchemaChanged,
                "{} {fault} {}, and schemaChanges is Stop; set it to Evolve or Ignore, or {}",
                self.table.name,
                need.name,
                self.dialect.how_to_alter(statements)
            );
        }
        Ok(())
    }

    fn natural(&self, need: &Need<'_>) -> Result<Column> {
        let capabilities = self.dialect.capabilities();
        if need.name.len() > capabilities.max_name_bytes {
            let database = capabilities.name;
            let most = capabilities.max_name_bytes;
            bail!(
                LimitExceeded,
                "{} is longer than {database}'s {most} bytes; rename it {UNDER_COLUMNS}",
                need.name
            );
        }
        let (ty, declared) = self.dialect.natural_type(need.ty, need.usage()).ok_or_else(|| {
            error!(
                TypeUnsupported,
                "{} has no {}type for the column {}; convert it with an `expression` {UNDER_COLUMNS}; or leave it out, or create {} yourself",
                capabilities.name,
                if need.in_key() { "key " } else { "" },
                need.name,
                self.table.name
            )
        })?;
        // The rows that are already there have no value for an added column.
        let nullable = self.exists || need.nullable && !need.in_key();
        Ok(Column {
            declared,
            nullable,
            ..Column::new(need.name, ty)
        })
    }
}

/// A number would take `'007'` for 7.
fn has_become_text(current: &Column, need: &Need<'_>) -> bool {
    need.has_changed_family && current.ty.is_number() && matches!(need.ty, Type::Text { .. })
}

/// The type of `current`'s family that holds the values of both, if `current` does not already.
fn union(current: Type, other: Type) -> Option<Type> {
    use Type::*;
    let size = |length: Length| match length {
        Length::Chars(size) | Length::Bytes(size) => size,
    };
    let union = match (current, other) {
        (
            Int { bits, unsigned },
            Int {
                bits: more,
                unsigned: same,
            },
        ) if unsigned == same => Int {
            bits: bits.max(more),
            unsigned,
        },
        (
            Int { bits, .. },
            Decimal {
                precision,
                scale: ..=0,
            },
        ) if u32::from(precision) < int_digits(bits) => current,
        (Int { .. } | Decimal { .. }, Int { .. } | Decimal { .. }) => {
            let (whole, scale) = digits(current)?;
            let (more_whole, more_scale) = digits(other)?;
            let scale = scale.max(more_scale);
            Decimal {
                precision: u16::try_from(whole.max(more_whole) + scale).ok()?,
                scale,
            }
        }
        (Int { .. } | Decimal { .. }, Number { .. })
        | (Float32, Float64)
        | (Date, Timestamp { .. }) => other,
        (
            Text {
                length: Some(length),
                ..
            },
            Text { length: more, .. },
        ) if more.is_none_or(|more| size(more) > size(length)) => other,
        // Characters may take several bytes, which the dialect's own type for them allows for.
        (
            Text {
                length: Some(Length::Bytes(bytes)),
                ..
            },
            Text {
                length: Some(Length::Chars(chars)),
                ..
            },
        ) if chars.saturating_mul(4) > bytes => other,
        (
            Bytes {
                length: Some(length),
            },
            Bytes { length: more },
        ) if more.is_none_or(|more| more > length) => other,
        (Time { digits }, Time { digits: more })
        | (Timestamp { digits }, Timestamp { digits: more })
        | (TimestampTz { digits }, TimestampTz { digits: more })
            if more > digits =>
        {
            other
        }
        (
            Interval {
                months,
                day_time: Some(digits),
            },
            Interval {
                day_time: Some(more),
                ..
            },
        ) if more > digits => Interval {
            months,
            day_time: Some(more),
        },
        _ => current,
    };
    (union != current).then_some(union)
}

fn int_digits(bits: u8) -> u32 {
    (1_u128 << (bits - 1)).ilog10() + 1
}

/// Digits before and after the point.
fn digits(ty: Type) -> Option<(i16, i16)> {
    match ty {
        Type::Int { bits, unsigned } => Some((
            int_digits(bits.saturating_add(unsigned.into()).min(128)) as i16,
            0,
        )),
        Type::Decimal { precision, scale } => Some((i16::try_from(precision).ok()? - scale, scale)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_never_narrows() {
        let decimal = |precision, scale| Type::Decimal { precision, scale };
        let int = |bits| Type::Int {
            bits,
            unsigned: false,
        };
        assert_eq!(union(decimal(10, 2), decimal(6, 4)), Some(decimal(12, 4)));
        assert_eq!(union(decimal(10, 2), decimal(5, 1)), None);
        assert_eq!(union(int(32), int(64)), Some(int(64)));
        assert_eq!(union(int(32), decimal(9, 0)), None);
        assert_eq!(union(int(32), decimal(12, 0)), Some(decimal(12, 0)));
        assert_eq!(
            union(Type::varchar(10), Type::varchar(20)),
            Some(Type::varchar(20))
        );
        assert_eq!(union(Type::TEXT, Type::varchar(20)), None);
        assert_eq!(union(Type::varchar(10), int(32)), None);
    }
}

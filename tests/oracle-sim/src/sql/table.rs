//! CREATE TABLE and ALTER TABLE: types, columns and constraints.

use std::ops::RangeInclusive;

use super::Parser;
use super::ast::{
    Alteration, ColumnDefinition, ConstraintDefinition, Ddl, Deferral, Element, Logging, OnDelete,
    Rule,
};
use crate::error::Result;
use crate::value::Type;

const INTEGER: Type = Type::Number {
    precision: None,
    scale: Some(0),
};

const UNSIZED_TYPES: &[(&str, Type)] = &[
    ("INTEGER", INTEGER),
    ("INT", INTEGER),
    ("SMALLINT", INTEGER),
    ("DOUBLE PRECISION", Type::Float(126)),
    ("REAL", Type::Float(63)),
    ("BINARY_FLOAT", Type::BinaryFloat),
    ("BINARY_DOUBLE", Type::BinaryDouble),
    ("DATE", Type::Date),
    ("LONG RAW", Type::LongRaw),
    ("LONG", Type::Long),
    ("CLOB", Type::CLOB),
    ("NCLOB", Type::Clob { national: true }),
    ("BLOB", Type::Blob),
    ("ROWID", Type::RowId),
    ("UROWID", Type::URowId),
    ("XMLTYPE", Type::Xml),
    ("SYS . XMLTYPE", Type::Xml),
    ("BFILE", Type::Bfile),
    ("ORA_MINING_NUMBER_NT", Type::NestedTable),
];

/// Whether each is padded, and national.
const TEXT_TYPES: &[(&str, (bool, bool))] = &[
    ("VARCHAR2", (false, false)),
    ("VARCHAR", (false, false)),
    ("NVARCHAR2", (false, true)),
    ("CHAR", (true, false)),
    ("NCHAR", (true, true)),
];

impl Parser<'_> {
    pub(super) fn data_type(&mut self) -> Result<Type> {
        Ok(if let Some(ty) = self.choose(UNSIZED_TYPES) {
            ty
        } else if let Some((padded, national)) = self.choose(TEXT_TYPES) {
            self.text_type(padded, national)?
        } else if let Some(bare) = self.choose(&[
            ("NUMBER", Type::NUMBER),
            ("NUMERIC", INTEGER),
            ("DECIMAL", INTEGER),
        ]) {
            if self.at("(") {
                self.enclosed(Self::number_type)?
            } else {
                bare
            }
        } else if self.take("FLOAT") {
            Type::Float(self.precision(1..=126, 126)?)
        } else if self.take("RAW") {
            let size = self.enclosed(Self::integer)?;
            Type::Raw(self.checked_size(size, 2000)?)
        } else if self.take("TIMESTAMP") {
            let digits = self.precision(0..=9, 6)?;
            let zoned = [
                ("WITH TIME ZONE", Type::TimestampTz(digits)),
                ("WITH LOCAL TIME ZONE", Type::TimestampLtz(digits)),
            ];
            self.choose(&zoned).unwrap_or(Type::Timestamp(digits))
        } else if self.take("INTERVAL YEAR") {
            let years = self.precision(0..=9, 2)?;
            self.expect("TO MONTH")?;
            Type::YearMonth(years)
        } else if self.take("INTERVAL DAY") {
            let days = self.precision(0..=9, 2)?;
            self.expect("TO SECOND")?;
            Type::DaySecond(days, self.precision(0..=9, 6)?)
        } else {
            return Err(self.error(902, "invalid datatype"));
        })
    }

    fn precision(&mut self, allowed: RangeInclusive<i64>, default: u8) -> Result<u8> {
        if !self.at("(") {
            return Ok(default);
        }
        let precision = self.enclosed(Self::integer)?;
        if !allowed.contains(&precision) {
            bail!(30088, "precision is out of range");
        }
        Ok(precision as u8)
    }

    fn checked_size(&self, size: i64, most: i64) -> Result<u32> {
        if size < 1 {
            bail!(1723, "zero-length columns are not allowed");
        } else if size > if self.in_block { 32_767 } else { most } {
            bail!(910, "specified length too long for its datatype");
        }
        Ok(size as u32)
    }

    fn text_type(&mut self, padded: bool, national: bool) -> Result<Type> {
        let (size, in_chars) = if padded && !self.at("(") {
            (1, national)
        } else {
            self.enclosed(|parser| {
                Ok((
                    parser.integer()?,
                    national
                        || parser
                            .choose(&[("CHAR", true), ("BYTE", false)])
                            .unwrap_or(false),
                ))
            })?
        };
        let most = if padded {
            2000
        } else {
            i64::from(Type::longest_string())
        } / if national { 2 } else { 1 };
        Ok(Type::Text {
            size: self.checked_size(size, most)?,
            in_chars,
            padded,
            national,
        })
    }

    fn number_type(&mut self) -> Result<Type> {
        let precision = (!self.take("*")).then(|| self.integer()).transpose()?;
        let scale = self.after(",", Self::integer)?.or(precision.map(|_| 0));
        if precision.is_some_and(|precision| !(1..=38).contains(&precision)) {
            bail!(
                1727,
                "numeric precision specifier is out of range (1 to 38)"
            );
        } else if scale.is_some_and(|scale| !(-84..=127).contains(&scale)) {
            bail!(1728, "numeric scale specifier is out of range (-84 to 127)");
        }
        Ok(Type::Number {
            precision: precision.map(|precision| precision as u8),
            scale: scale.map(|scale| scale as i8),
        })
    }

    pub(super) fn create_table(&mut self) -> Result<Ddl> {
        let name = self.name()?;
        let mut elements = if self.at("(") {
            self.enclosed_list(Self::element)?.concat()
        } else {
            Vec::new()
        };
        let index_organized = self
            .choose(&[("ORGANIZATION INDEX", true), ("ORGANIZATION HEAP", false)])
            == Some(true);
        let logging = self.physical_attributes()?;
        while self.take("LOB") {
            let column = self.enclosed(Self::identifier)?;
            self.expect("STORE AS BASICFILE")?;
            self.enclosed(|parser| parser.expect("DISABLE STORAGE IN ROW"))?;
            elements.push(Element::NeverInRow(column));
        }
        if self.take("NESTED TABLE") {
            self.identifier()?;
            self.expect("STORE AS")?;
            self.identifier()?;
        }
        let partitioning = self.after("PARTITION BY", Self::partitioning)?;
        if self.take("ENABLE ROW MOVEMENT") {
            elements.push(Element::RowMovement);
        }
        if self.at("ORGANIZATION") {
            return Err(self.unimplemented());
        }
        let query = self.after("AS", Self::query)?;
        if elements.is_empty() && query.is_none() {
            return Err(self.error(922, "missing or invalid option"));
        }
        Ok(Ddl::CreateTable {
            name,
            elements,
            query,
            logging,
            index_organized,
            partitioning,
        })
    }

    pub(super) fn logging_clause(&mut self) -> Option<bool> {
        self.choose(&[("LOGGING", true), ("NOLOGGING", false)])
    }

    /// Skips storage options, and returns whether the segment is LOGGING.
    pub(super) fn physical_attributes(&mut self) -> Result<bool> {
        let mut logging = true;
        loop {
            if self.take("NOLOGGING") {
                logging = false;
            } else if self.take_any(&["TABLESPACE", "PCTFREE", "INITRANS"]) {
                self.advance();
            } else if !self.take_any(&[
                "LOGGING",
                "ROWDEPENDENCIES",
                "ONLINE",
                "ENABLE ROW MOVEMENT",
                "NOCOMPRESS",
            ]) {
                return Ok(logging);
            }
        }
    }

    pub(super) fn logging_levels(&mut self) -> Result<Vec<Logging>> {
        if !self.at("(") {
            return Ok(vec![Logging::Minimal]);
        }
        let level = |parser: &mut Self| {
            parser
                .choose(&[("ALL", Logging::All), ("PRIMARY KEY", Logging::PrimaryKey)])
                .ok_or_else(|| parser.unimplemented())
        };
        let levels = self.enclosed_list(level)?;
        self.expect("COLUMNS")?;
        Ok(levels)
    }

    fn element(&mut self) -> Result<Vec<Element>> {
        if self.take("SUPPLEMENTAL LOG DATA") {
            return Ok(self
                .logging_levels()?
                .into_iter()
                .map(Element::Logging)
                .collect());
        }
        if [
            "CONSTRAINT",
            "PRIMARY KEY",
            "UNIQUE",
            "FOREIGN KEY",
            "CHECK",
        ]
        .iter()
        .any(|words| self.at(words))
        {
            let name = self.after("CONSTRAINT", Self::identifier)?;
            let constraint = self
                .constraint(name, None)?
                .ok_or_else(|| self.error(904, ": invalid identifier"))?;
            return Ok(vec![Element::Constraint(constraint)]);
        }
        let mut column = self.column()?;
        let mut elements = Vec::new();
        loop {
            let name = self.after("CONSTRAINT", Self::identifier)?;
            if let Some(not_null) = self.choose(&[("NOT NULL", true), ("NULL", false)]) {
                column.not_null = Some(not_null);
                self.take("ENABLE");
            } else if let Some(constraint) = self.constraint(name, Some(&column.name))? {
                elements.push(Element::Constraint(constraint));
            } else {
                elements.insert(0, Element::Column(column));
                return Ok(elements);
            }
        }
    }

    fn column(&mut self) -> Result<ColumnDefinition> {
        let mut column = ColumnDefinition {
            name: self.identifier()?,
            ..ColumnDefinition::default()
        };
        let untyped = [
            "AS",
            "GENERATED",
            "DEFAULT",
            "NOT",
            "NULL",
            "VISIBLE",
            "INVISIBLE",
            "CONSTRAINT",
            "PRIMARY",
            ",",
            ")",
        ];
        if !untyped.iter().any(|word| self.at(word)) {
            column.ty = Some(self.data_type()?);
        }
        column.ignores_case =
            self.choose(&[("COLLATE BINARY_CI", true), ("COLLATE BINARY", false)]);
        column.invisible = self.choose(&[("INVISIBLE", true), ("VISIBLE", false)]);
        column.default_on_null =
            self.at("DEFAULT ON NULL") || self.at("GENERATED BY DEFAULT ON NULL");
        if let Some(always) = self.choose(&[
            ("GENERATED ALWAYS AS IDENTITY", true),
            ("GENERATED AS IDENTITY", true),
            ("GENERATED BY DEFAULT AS IDENTITY", false),
            ("GENERATED BY DEFAULT ON NULL AS IDENTITY", false),
        ]) {
            let options = if self.at("(") {
                self.enclosed(Self::sequence_options)
            } else {
                self.sequence_options()
            }?;
            column.identity = Some((always, options));
        } else if self.take_any(&["GENERATED ALWAYS AS", "AS"]) {
            column.computed = Some(self.enclosed(|parser| parser.stored(Self::expr))?);
            self.take("VIRTUAL");
        } else if self.take_any(&["DEFAULT ON NULL", "DEFAULT"]) {
            column.default = Some(self.stored(Self::sum)?);
        }
        Ok(column)
    }

    /// A constraint of the table, or one that follows `column`.
    fn constraint(
        &mut self,
        name: Option<String>,
        column: Option<&String>,
    ) -> Result<Option<ConstraintDefinition>> {
        let names = |parser: &mut Self| {
            column.map_or_else(
                || parser.enclosed_list(Self::identifier),
                |column| Ok(vec![column.clone()]),
            )
        };
        let (columns, rule) = if let Some(rule) =
            self.choose(&[("PRIMARY KEY", Rule::Primary), ("UNIQUE", Rule::Unique)])
        {
            (names(self)?, rule)
        } else if self.take("CHECK") {
            (
                Vec::new(),
                Rule::Check(self.enclosed(|parser| parser.stored(Self::expr))?),
            )
        } else if self.take("FOREIGN KEY") || self.at("REFERENCES") {
            (names(self)?, self.references()?)
        } else {
            return Ok(None);
        };
        let mut constraint = ConstraintDefinition {
            name,
            columns,
            rule,
            deferral: Deferral::Never,
            enabled: true,
            validated: true,
        };
        loop {
            if self.take("INITIALLY DEFERRED") {
                constraint.deferral = Deferral::Deferred;
            } else if self.take("DEFERRABLE") {
                if constraint.deferral == Deferral::Never {
                    constraint.deferral = Deferral::Immediate;
                }
            } else if self.take("DISABLE") {
                constraint.enabled = false;
                constraint.validated = false;
            } else if self.take("NOVALIDATE") {
                constraint.validated = false;
            } else if !self.take_any(&[
                "NOT DEFERRABLE",
                "INITIALLY IMMEDIATE",
                "ENABLE",
                "VALIDATE",
                "USING INDEX",
                "RELY",
            ]) {
                return Ok(Some(constraint));
            }
        }
    }

    fn references(&mut self) -> Result<Rule> {
        self.expect("REFERENCES")?;
        let parent = self.name()?;
        let columns = if self.at("(") {
            self.enclosed_list(Self::identifier)?
        } else {
            Vec::new()
        };
        let on_delete = self.choose(&[
            ("ON DELETE CASCADE", OnDelete::Cascade),
            ("ON DELETE SET NULL", OnDelete::SetNull),
        ]);
        Ok(Rule::Foreign {
            parent,
            columns,
            on_delete: on_delete.unwrap_or(OnDelete::Refuse),
        })
    }

    fn one_or_enclosed<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.at("(") {
            self.enclosed_list(item)
        } else {
            Ok(vec![item(self)?])
        }
    }

    pub(super) fn alterations(&mut self) -> Result<Vec<Alteration>> {
        let mut alterations = self.alteration()?;
        while self.at("ADD") || self.at("MODIFY") {
            alterations.extend(self.alteration()?);
        }
        Ok(alterations)
    }

    fn alteration(&mut self) -> Result<Vec<Alteration>> {
        if let Some(change) = self.partition_change()? {
            return Ok(vec![Alteration::Partitions(change)]);
        } else if let Some(add) = self.choose(&[("ADD", true), ("MODIFY", false)]) {
            let alteration = |element| match element {
                Element::Column(column) if !add => Alteration::Modify(column),
                element => Alteration::Add(element),
            };
            return Ok(self
                .one_or_enclosed(Self::element)?
                .into_iter()
                .flatten()
                .map(alteration)
                .collect());
        } else if self.take("DROP SUPPLEMENTAL LOG DATA") {
            return Ok(self
                .logging_levels()?
                .into_iter()
                .map(Alteration::DropLogging)
                .collect());
        }
        let simple = [
            ("DROP UNUSED COLUMNS", vec![Alteration::DropUnused]),
            ("DROP PRIMARY KEY", vec![Alteration::DropConstraint(None)]),
            ("MOVE", vec![Alteration::Move]),
            ("LOGGING", vec![Alteration::RedoLogging(true)]),
            ("NOLOGGING", vec![Alteration::RedoLogging(false)]),
            ("ENABLE ROW MOVEMENT", vec![Alteration::RowMovement]),
        ];
        Ok(if let Some(alterations) = self.choose(&simple) {
            alterations
        } else if self.take("DROP CONSTRAINT") {
            vec![Alteration::DropConstraint(Some(self.identifier()?))]
        } else if let Some(only_hide) = self.choose(&[
            ("DROP COLUMN", false),
            ("DROP", false),
            ("SET UNUSED COLUMN", true),
            ("SET UNUSED", true),
        ]) {
            self.one_or_enclosed(Self::identifier)?
                .into_iter()
                .map(|name| Alteration::DropColumn { name, only_hide })
                .collect()
        } else if let Some(enable) =
            self.choose(&[("ENABLE CONSTRAINT", true), ("DISABLE CONSTRAINT", false)])
        {
            vec![Alteration::EnableConstraint(self.identifier()?, enable)]
        } else if self.take("RENAME COLUMN") {
            let old = self.identifier()?;
            self.expect("TO")?;
            vec![Alteration::RenameColumn(old, self.identifier()?)]
        } else if self.take("RENAME TO") {
            vec![Alteration::Rename(self.identifier()?)]
        } else {
            return Err(self.error(1735, "invalid ALTER TABLE option"));
        })
    }
}

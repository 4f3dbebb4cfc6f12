//! The steps of a stream's case.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use redoflow_e2e::Flavor;

use super::model::Expected;
use super::origin::Origin;
use crate::campaign::Generated;
use crate::case::System;
use crate::lab::Lab;
use crate::play::Tally;
use crate::types::Family;
use crate::verdict::Verdict;

#[derive(Clone)]
pub enum Step {
    /// Statements that commit at once.
    Source(String),
    /// Statements of one of the sessions whose transactions overlap.
    Writer(usize, String),
    Target(String),
    AlterTarget(String),
    Check,
    /// The stream runs until it has caught up. It may be asked to copy its tables again.
    Run {
        snapshot: bool,
        expected: Box<Expected>,
    },
}

#[derive(Clone)]
pub struct Case {
    pub seed: u64,
    pub features: Vec<String>,
    pub source: Origin,
    pub target: System,
    /// Which server stands behind [`System::Doris`].
    pub flavor: Flavor,
    /// The target and the product are in zones other than UTC.
    pub zoned: bool,
    /// The family of each column, by its lower-case name.
    pub families: BTreeMap<String, Family>,
    /// All of `spec` but the source and the target.
    pub spec: String,
    pub steps: Vec<Step>,
}

impl Generated for Case {
    const KIND: &str = "streams";

    fn draw(seed: u64, allowed: Option<&[String]>) -> Case {
        super::draw::case(seed, allowed)
    }

    fn play(&self, lab: &mut Lab, tally: &mut Tally) -> Verdict {
        super::play::play(lab, self, tally)
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn features(&self) -> &[String] {
        &self.features
    }

    fn title(&self) -> String {
        let start = format!("seed {}, a stream from {:?}", self.seed, self.source);
        match self.target {
            System::Doris => format!("{start} into {:?}", self.flavor),
            target => format!("{start} into {target:?}"),
        }
    }

    fn variables(&self) -> String {
        format!("DIFFERENTIAL_SOURCE={} ", self.source.name())
    }
}

impl Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let zones = if self.zoned {
            ", with servers at +08:00"
        } else {
            ""
        };
        writeln!(out, "{}{zones}", self.title())?;
        writeln!(out, "      {}", self.spec.replace('\n', "\n      "))?;
        for (index, step) in self.steps.iter().enumerate() {
            write!(out, "{index:>3} ")?;
            match step {
                Step::Source(sql) => writeln!(out, "source: {sql}")?,
                Step::Writer(writer, sql) => writeln!(out, "source, session {writer}: {sql}")?,
                Step::Target(sql) | Step::AlterTarget(sql) => writeln!(out, "target: {sql}")?,
                Step::Check => writeln!(out, "redoflow check")?,
                Step::Run { snapshot, expected } => {
                    let flag = if *snapshot { " --snapshot" } else { "" };
                    writeln!(
                        out,
                        "redoflow run --until-caught-up{flag}, which must end as {:?}",
                        expected.ending
                    )?;
                }
            }
        }
        Ok(())
    }
}

//! What the log says about each column that a stream reads from a table. Those columns are its
//! inputs.

use super::Layout;
use crate::data::Column;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged {
    Always,
    /// A column that was added with a default stores nothing in the older rows, and their redo says
    /// NULL.
    UnlessDefault,
    /// Only a statement that writes it gives its value.
    Lob,
    /// Like a LOB, and a quote in its value may be left single.
    ExtendedString,
    /// A change may lack it, as it does a large value that an update has left alone. Any value that
    /// it changes and lacks is an [`super::Edit`].
    Sometimes,
    /// A virtual column, a LONG or an XMLTYPE.
    Never,
}

pub struct Logging {
    /// By input.
    pub inputs: Vec<Logged>,
    /// The inputs that the table no longer has. Only the redo has their values.
    pub former: Vec<usize>,
    /// The table's columns in their order, each with its place among the inputs.
    pub places: Vec<(String, Option<usize>)>,
    /// The table's extended strings, read or not.
    pub extended: Vec<String>,
    /// By input, whether NULL can stand for it in a change from before the table had that column.
    pub can_do_without: Vec<bool>,
    pub has_row_ids: bool,
    /// Any change may lack values, so each transaction is previewed, and each of its changes is
    /// completed.
    pub has_gaps: bool,
}

impl Logging {
    pub fn reads_lobs(&self) -> bool {
        self.inputs
            .iter()
            .any(|logged| matches!(logged, Logged::Lob | Logged::ExtendedString | Logged::Never))
    }

    pub fn is_extended(&self, column: &str) -> bool {
        self.extended.iter().any(|name| name == column)
    }
}

/// The rows into which a change is decoded.
#[derive(Clone, Copy)]
pub struct RowFormat<'a> {
    pub inputs: &'a [Column],
    pub logging: &'a Logging,
    pub layout: &'a Layout,
    /// Whether `layout` is known to be the one that the change was made under.
    pub layout_fits: bool,
    /// If it is not: the first columns of the one that was. A change that only numbers its columns
    /// may then be decoded as if the table had no others.
    pub leading: Option<&'a Layout>,
}

impl RowFormat<'_> {
    /// What tells the columns by their numbers, if anything does.
    pub fn numbering(&self) -> Option<&Layout> {
        if self.layout_fits {
            Some(self.layout)
        } else {
            self.leading
        }
    }
}

//! A column's own type, as another database of the same kind can have it.

#[derive(Clone, Debug, Default)]
pub struct Twin {
    pub declared: String,
    /// What follows the type in a column's definition, with a blank before it.
    pub attributes: String,
    /// Where it decides how much room a value takes.
    pub collation: Option<String>,
    /// Follows the source column's name in a predicate for the values that it may have and the twin
    /// would refuse.
    pub refused: Option<&'static str>,
    /// The statements that create what the type is made of.
    pub creations: Vec<String>,
    /// In place of `creations`, where a created domain is to have its checks and default too.
    pub creations_with_rules: Vec<String>,
    /// The statements that let a type which redoflow created follow its source, as with an enum's
    /// new labels.
    pub extensions: Vec<String>,
}

impl Twin {
    pub fn plain(declared: &str) -> Twin {
        Twin {
            declared: declared.to_owned(),
            ..Twin::default()
        }
    }
}

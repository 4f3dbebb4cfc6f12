//! The syntax tree. Names are as the dictionary holds them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::value::{Type, Value};

#[derive(Debug, Clone, PartialEq)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    Literal(Value, Type),
    Bind(usize),
    /// A column, a variable, a constant or a function without arguments.
    Path(Vec<String>),
    /// Also an operator, under its symbol.
    Call(Call),
    /// `name => value`
    Named(String, Box<Expr>),
    Cast(Box<Expr>, Type),
    Case(Vec<(Expr, Expr)>, Box<Expr>),
    Subquery(Box<Query>),
    Tuple(Vec<Expr>),
    Compare(Comparison, Box<Expr>, Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    /// `COLLATE BINARY`.
    Binary(Box<Expr>),
    /// The text, the pattern and the escape character.
    Like(Vec<Expr>),
    In(Box<Expr>, Box<Query>),
    Exists(Box<Query>),
}

impl Expr {
    pub const NULL: Self = Self::Literal(Value::Null, Type::Null);

    pub fn call(name: &str, args: Vec<Self>) -> Self {
        Self::Call(Call {
            name: name.into(),
            args,
            distinct: false,
            over: None,
        })
    }

    pub fn compare(self, how: Comparison, other: Self) -> Self {
        Self::Compare(how, self.into(), other.into())
    }

    pub fn text(text: &str) -> Self {
        let ty = Type::Text {
            size: text.len() as u32,
            in_chars: false,
            padded: true,
            national: false,
        };
        if text.is_empty() {
            Self::NULL
        } else {
            Self::Literal(text.into(), ty)
        }
    }

    /// The members of a tuple, or the expression itself.
    pub fn members(&self) -> &[Self] {
        if let Self::Tuple(members) = self {
            members
        } else {
            std::slice::from_ref(self)
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    /// With its package, if any.
    pub name: String,
    pub args: Vec<Expr>,
    pub distinct: bool,
    /// `PARTITION BY` and `ORDER BY`.
    pub over: Option<(Vec<Expr>, Vec<OrderBy>)>,
}

/// Syntax that the dictionary keeps together with its text.
#[derive(Debug, Clone)]
pub struct Stored<T> {
    pub text: String,
    pub tree: Arc<T>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

pub type OrderBy = (Expr, Direction);

#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub with: Vec<NamedQuery>,
    pub body: Body,
    pub order_by: Vec<OrderBy>,
    pub offset: Option<Expr>,
    pub limit: Option<Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Body {
    Select(Box<Select>),
    Set(SetOperator, Box<Query>, Box<Query>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SetOperator {
    UnionAll,
    Union,
    Minus,
    Intersect,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Select {
    pub distinct: bool,
    pub items: Vec<Item>,
    pub from: Vec<Join>,
    pub filter: Option<Expr>,
    pub connect_by: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub having: Option<Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Item {
    /// `*` or `t.*`
    All(Option<String>),
    Expr {
        expr: Expr,
        name: String,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub source: Source,
    pub alias: Option<String>,
    pub outer: bool,
    pub on: Option<Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Named {
        name: Name,
        partition: Option<String>,
        as_of: Option<Expr>,
        sample: Option<f64>,
    },
    Query(Query),
}

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "a statement has only one")]
pub enum Statement {
    Query {
        query: Query,
        into: Vec<Expr>,
        lock: Option<Patience>,
    },
    Dml(Box<Dml>),
    Block(Block),
    Commit,
    Rollback(Option<String>),
    Savepoint(String),
    /// `None` is READ COMMITTED.
    SetTransaction(Option<Isolation>),
    DeferConstraints(bool),
    LockTable {
        name: Name,
        /// It keeps out other writers, and not only DDL.
        whole: bool,
        patience: Patience,
    },
    AlterSession(Vec<(String, String)>),
    SwitchLog,
    KillSession(String),
    Ddl(Box<Ddl>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Isolation {
    ReadOnly,
    Serializable,
}

/// How long to wait for a lock: in seconds, or for ever.
pub type Patience = Option<u64>;

#[derive(Debug, Clone)]
pub struct Dml {
    pub table: Name,
    pub alias: Option<String>,
    pub action: Action,
    /// It has the hint APPEND.
    pub is_direct: bool,
}

/// A column's new value; `None` is DEFAULT.
pub type Assigned = Option<Expr>;

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "a statement has only one")]
pub enum Action {
    Insert {
        columns: Vec<String>,
        rows: Vec<Vec<Assigned>>,
    },
    InsertQuery {
        columns: Vec<String>,
        query: Query,
    },
    Update(Update),
    Delete(Option<Expr>),
    Merge {
        source: Join,
        on: Expr,
        update: Option<Update>,
        delete: Option<Expr>,
        insert: Option<Box<MergeInsert>>,
    },
}

#[derive(Debug, Clone)]
pub struct Update {
    pub set: Vec<(String, Assigned)>,
    pub filter: Option<Expr>,
}

#[derive(Debug, Clone)]
pub struct MergeInsert {
    pub columns: Vec<String>,
    pub values: Vec<Assigned>,
    pub filter: Option<Expr>,
}

#[derive(Debug, Clone, Default)]
pub struct Block {
    pub steps: Vec<Step>,
    /// The error codes that each handler takes; none means OTHERS.
    pub handlers: Vec<(Vec<u32>, Vec<Step>)>,
}

#[derive(Debug, Clone)]
pub enum Step {
    Sql(Statement),
    Assign(Expr, Expr),
    /// `OPEN cursor FOR query`
    Open(Expr, Box<Query>),
    Call(Call),
    If(Vec<(Expr, Vec<Step>)>, Vec<Step>),
    /// Every kind of loop: the parser supplies the counter and the exit.
    Loop(Vec<Step>),
    Exit,
    Immediate {
        text: Expr,
        using: Vec<Expr>,
    },
    Raise,
}

#[derive(Debug, Clone)]
pub enum Ddl {
    CreateTable {
        name: Name,
        elements: Vec<Element>,
        query: Option<Query>,
        logging: bool,
        index_organized: bool,
        /// The key column, and the partitions.
        partitioning: Option<(String, Vec<PartitionDefinition>)>,
    },
    AlterTable(Name, Vec<Alteration>),
    DropTable {
        name: Name,
        cascade: bool,
        purge: bool,
    },
    Truncate(Name),
    CreateIndex {
        name: Name,
        table: Name,
        unique: bool,
        keys: Vec<Stored<Expr>>,
    },
    DropIndex(Name),
    CreateView {
        name: Name,
        replace: bool,
        columns: Vec<String>,
        query: Stored<Query>,
    },
    CreateSynonym {
        name: Name,
        replace: bool,
        target: Name,
    },
    CreateSequence {
        name: Name,
        options: SequenceOptions,
    },
    CreateProcedure {
        name: Name,
        replace: bool,
        program: Program,
    },
    CreateTrigger {
        name: Name,
        replace: bool,
        table: Name,
        trigger: Trigger,
    },
    EnableTrigger(Name, bool),
    DropTrigger(Name),
    /// A view, synonym, sequence or procedure.
    Drop(&'static str, Name),
    User {
        name: String,
        create: bool,
        password: Option<String>,
        locked: Option<bool>,
        quota: bool,
    },
    DropUser {
        name: String,
        cascade: bool,
    },
    Grant {
        grant: bool,
        privileges: Vec<String>,
        on: Option<Name>,
        users: Vec<String>,
    },
    DatabaseLogging {
        add: bool,
        levels: Vec<Logging>,
    },
    ForceLogging(bool),
    Comment {
        table: Name,
        column: Option<String>,
        text: String,
    },
    RestartSequence(Name, i64),
    Analyze(Name),
}

/// Supplemental logging, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Logging {
    Minimal,
    PrimaryKey,
    All,
}

#[derive(Debug, Clone)]
pub enum Element {
    Column(ColumnDefinition),
    Constraint(ConstraintDefinition),
    Logging(Logging),
    /// A BasicFile LOB with `DISABLE STORAGE IN ROW`.
    NeverInRow(String),
    /// `ENABLE ROW MOVEMENT`, after the partitions.
    RowMovement,
}

#[derive(Debug, Clone, Default)]
pub struct ColumnDefinition {
    pub name: String,
    pub ty: Option<Type>,
    pub not_null: Option<bool>,
    pub ignores_case: Option<bool>,
    pub invisible: Option<bool>,
    pub default: Option<Stored<Expr>>,
    pub default_on_null: bool,
    pub computed: Option<Stored<Expr>>,
    /// Whether it is ALWAYS, its start and its step.
    pub identity: Option<(bool, SequenceOptions)>,
}

#[derive(Debug, Clone)]
pub struct ConstraintDefinition {
    pub name: Option<String>,
    pub columns: Vec<String>,
    pub rule: Rule,
    pub deferral: Deferral,
    pub enabled: bool,
    pub validated: bool,
}

#[derive(Debug, Clone)]
pub enum Rule {
    Primary,
    Unique,
    Foreign {
        parent: Name,
        columns: Vec<String>,
        on_delete: OnDelete,
    },
    Check(Stored<Expr>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OnDelete {
    Refuse,
    Cascade,
    SetNull,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Deferral {
    Never,
    Immediate,
    Deferred,
}

#[derive(Debug, Clone)]
pub enum Alteration {
    Add(Element),
    Modify(ColumnDefinition),
    DropColumn {
        name: String,
        only_hide: bool,
    },
    DropUnused,
    /// `None` is the primary key.
    DropConstraint(Option<String>),
    EnableConstraint(String, bool),
    DropLogging(Logging),
    RenameColumn(String, String),
    Rename(String),
    Move,
    RedoLogging(bool),
    RowMovement,
    Partitions(PartitionChange),
}

#[derive(Debug, Clone)]
pub struct PartitionDefinition {
    pub name: String,
    pub bound: crate::db::Bound<Expr>,
    pub logging: Option<bool>,
}

#[derive(Debug, Clone)]
pub enum PartitionChange {
    Add(PartitionDefinition),
    Logging(String, bool),
    Drop(String),
    Truncate(String),
    Split {
        name: String,
        at: Expr,
        into: [String; 2],
    },
    Merge {
        names: [String; 2],
        into: String,
    },
    Exchange(String, Name),
}

/// The code of a trigger or procedure.
#[derive(Debug, Clone)]
pub struct Program {
    /// As the dictionary shows it.
    pub source: String,
    /// An anonymous block whose binds are the parameters, or the trigger's inputs.
    pub block: String,
    /// Each with whether it is read too.
    pub assigned_binds: BTreeMap<usize, bool>,
    /// All that may name another object.
    pub names: Vec<Name>,
}

#[derive(Debug, Clone)]
pub struct Trigger {
    pub name: String,
    pub is_before: bool,
    pub is_for_each_row: bool,
    pub events: Vec<&'static str>,
    pub update_of: Vec<String>,
    /// Its statement, from its name up to its condition or body.
    pub description: String,
    pub condition: Option<String>,
    pub inputs: Vec<TriggerInput>,
    pub program: Program,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TriggerInput {
    /// For INSERTING, UPDATING and DELETING.
    Event,
    Old(String),
    New(String),
}

/// An item of a WITH clause.
#[derive(Debug, Clone, PartialEq)]
pub struct NamedQuery {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Query,
}

#[derive(Debug, Clone, Copy)]
pub struct SequenceOptions {
    pub start: i64,
    pub step: i64,
    pub min: Option<i64>,
    pub max: Option<i64>,
    pub cache: i64,
}

//! The rules that span fields. Each is stated once, and is both written out as CEL for the API
//! server and evaluated here for a local run.

use serde_json::{Value, json};

use super::matches;
use crate::Kind;
use crate::spec::SCHEDULE_PATTERN;
use Test::{Differs, Has, Is, IsNot, Lacks, Matches};

pub(super) struct Rule {
    /// The objects that it applies to. `[]` stands for each item of a list.
    pub at: &'static [&'static str],
    /// The object is refused when all of these hold. The first names the field to blame.
    pub refuse: &'static [Test],
    pub message: &'static str,
    pub scope: Scope,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Everywhere,
    Only(Kind),
    Cluster,
}

/// A question about a field of an object, given as a dotted path.
pub(super) enum Test {
    Has(&'static str),
    Lacks(&'static str),
    Is(&'static str, &'static str),
    IsNot(&'static str, &'static str),
    Matches(&'static str, &'static str),
    /// It is there, and does not match. Unlike a schema's `pattern`, a rule can say what is wanted.
    Differs(&'static str, &'static str),
}

const ENDPOINTS: &[&str] = &["spec.source", "spec.target"];
const ENTRIES: &[&str] = &["spec.tables[]"];
const COLUMNS: &[&str] = &["spec.tables[].columns[]", "spec.tables[].overrideColumns[]"];
const WATERMARKS: &[&str] = &["spec.tables[].watermark"];
const JOB: Scope = Scope::Only(Kind::SyncJob);
const STREAM: Scope = Scope::Only(Kind::CdcStream);

/// `user:password@host`, `?password=`, and Oracle's `user/password@`. A port before an `@` in the
/// query is none.
const PASSWORD_IN_URL: &str = concat!(
    r"(?i)^[a-z:]+://[^/:\[]*:([^/?@]*|[0-9]*[^0-9/?,@][^@]*)@",
    r"|[?&;(,]\s*(password|pwd)\s*=",
    r"|^jdbc:oracle:[a-z0-9]+:[^@/]+/[^@]*@",
);

const FILE_URL: &str = r"(?i)^\s*((jdbc:)?(sqlite|jsonl):|iceberg:/?[^/])";
pub const NO_FILES_IN_A_CLUSTER: &str = "sqlite:, jsonl: and iceberg:PATH files would vanish with their pod; use them with redoflow run, outside a cluster";

pub fn names_a_file(url: &str) -> bool {
    matches(FILE_URL, url)
}

const fn rule(
    scope: Scope,
    at: &'static [&'static str],
    refuse: &'static [Test],
    message: &'static str,
) -> Rule {
    Rule {
        at,
        refuse,
        message,
        scope,
    }
}

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    rule(Scope::Everywhere, ENDPOINTS, &[Lacks("url"), Lacks("secretRef.urlKey")],
        "give url, or secretRef.urlKey"),
    rule(Scope::Everywhere, ENDPOINTS, &[Has("url"), Has("secretRef.urlKey")],
        "give url or secretRef.urlKey, not both"),
    rule(Scope::Everywhere, ENDPOINTS, &[Matches("url", PASSWORD_IN_URL)],
        "a URL must not hold a password; put it in a Secret, and name that in secretRef"),
    rule(Scope::Cluster, ENDPOINTS, &[Matches("url", FILE_URL)],
        NO_FILES_IN_A_CLUSTER),
    rule(Scope::Everywhere, &["spec.source"], &[Has("doris")],
        "Doris and StarRocks can only be a target"),
    rule(Scope::Everywhere, &["spec.source"], &[Has("iceberg")],
        "Iceberg can only be a target"),
    rule(Scope::Everywhere, &["spec.target"], &[Has("iceberg"), Differs("url", r"(?i)^\s*iceberg:")],
        "iceberg is for a url that begins with iceberg:"),
    rule(Scope::Everywhere, &["spec.source"], &[Has("kafka")],
        "Kafka can only be a target"),
    rule(Scope::Everywhere, &["spec.target"], &[Has("kafka"), Differs("url", r"(?i)^\s*kafka:")],
        "kafka is for a url that begins with kafka://"),
    rule(Scope::Everywhere, &["spec.target.kafka"], &[Has("decimals"), Is("format", "Plain")],
        "decimals is for Debezium's formats; Plain writes a number with all its digits"),
    rule(JOB, ENDPOINTS, &[Has("postgres")],
        "postgres is for the source of a CdcStream"),
    rule(STREAM, &["spec.target"], &[Has("postgres")],
        "postgres is for the source of a CdcStream"),
    rule(Scope::Everywhere, &["spec.errorLimit"], &[Lacks("rows"), Lacks("percent")],
        "give rows or percent"),

    rule(Scope::Everywhere, COLUMNS,
        &[Lacks("source"), Lacks("expression"), Lacks("sourceSql"), Lacks("type")],
        "give one of source, expression and sourceSql, or a type"),
    rule(Scope::Everywhere, COLUMNS, &[Has("expression"), Has("source")],
        "give source or expression, not both"),
    rule(JOB, COLUMNS, &[Has("sourceSql"), Has("source")],
        "give source or sourceSql, not both"),
    rule(JOB, COLUMNS, &[Has("sourceSql"), Has("expression")],
        "give expression or sourceSql, not both"),
    rule(STREAM, COLUMNS, &[Has("sourceSql")],
        "a stream reads redo, where the source evaluates nothing; use expression"),

    rule(Scope::Everywhere, ENTRIES, &[Has("overrideColumns"), Has("columns")],
        "columns lists all that is copied, so there is nothing to override; give one of the two"),
    rule(JOB, WATERMARKS, &[Lacks("columns"), Lacks("firstOf")],
        "give columns or firstOf"),
    rule(JOB, WATERMARKS, &[Has("firstOf"), Has("columns")],
        "give columns or firstOf, not both"),
    rule(JOB, &["spec"], &[Differs("schedule", SCHEDULE_PATTERN)],
        "must have five fields, such as \"*/5 * * * *\", or be a word such as @hourly"),
    rule(JOB, ENTRIES, &[Lacks("source"), Lacks("query")],
        "give source or query"),
    rule(JOB, ENTRIES, &[Has("query"), Has("source")],
        "give source or query, not both"),
    rule(JOB, ENTRIES, &[Lacks("target"), Has("query")],
        "a query has no name of its own, so give target"),
    rule(JOB, ENTRIES, &[Has("watermark"), Is("writeMode", "Overwrite")],
        "Overwrite replaces every row, so it cannot go with a watermark; use Upsert"),
    rule(JOB, &["spec.tables[].deletes"], &[Lacks("when"), Lacks("compareKeysEvery")],
        "give when or compareKeysEvery"),
    rule(JOB, &["spec"], &[Has("runPolicy"), Has("schedule")],
        "runPolicy is for a SyncJob without a schedule; use suspend to hold a scheduled one"),
    rule(JOB, &["spec"], &[Matches("timeout", "^(0+[a-z]+)+$")],
        "must be more than zero; leave it out for no limit"),
    rule(Scope::Everywhere, &["spec"], &[Matches("verifyEvery", "^(0+[a-z]+)+$")],
        "must be more than zero; leave it out for no comparisons"),
    rule(JOB, &["spec.variables[]"], &[Has("offset"), Has("value")],
        "give value or offset, not both"),
    rule(JOB, &["spec.variables[]"], &[Has("format"), Has("value")],
        "format is for a time, and cannot go with value"),

    rule(STREAM, ENTRIES, &[Lacks("source")],
        "give source"),
    rule(STREAM, &["spec.start"], &[Lacks("scn"), Is("from", "Scn")],
        "from: Scn needs scn"),
    rule(STREAM, &["spec.start"], &[Has("scn"), IsNot("from", "Scn")],
        "scn needs from: Scn"),
    rule(STREAM, &["spec.start"], &[Lacks("time"), Is("from", "Time")],
        "from: Time needs time"),
    rule(STREAM, &["spec.start"], &[Has("time"), IsNot("from", "Time")],
        "time needs from: Time"),
    rule(STREAM, &["spec.start"], &[Lacks("gtid"), Is("from", "Gtid")],
        "from: Gtid needs gtid"),
    rule(STREAM, &["spec.start"], &[Has("gtid"), IsNot("from", "Gtid")],
        "gtid needs from: Gtid"),
    rule(STREAM, &["spec.start"], &[Lacks("lsn"), Is("from", "Lsn")],
        "from: Lsn needs lsn"),
    rule(STREAM, &["spec.start"], &[Has("lsn"), IsNot("from", "Lsn")],
        "lsn needs from: Lsn"),
    rule(STREAM, &["spec.source.postgres"], &[Has("slot"), Lacks("publication")],
        "a slot can only read a publication that is older than itself, so give publication too"),
];

impl Rule {
    pub fn applies_to(&self, kind: Kind) -> bool {
        !matches!(self.scope, Scope::Only(other) if other != kind)
    }

    pub fn field(&self) -> &'static str {
        self.refuse[0].field()
    }

    pub fn refuses(&self, object: &Value) -> bool {
        self.refuse.iter().all(|test| test.holds(object))
    }

    /// As an item of `x-kubernetes-validations`.
    pub fn to_cel(&self) -> Value {
        let tests: Vec<String> = self.refuse.iter().map(Test::to_cel).collect();
        json!({"rule": format!("!({})", tests.join(" && ")), "message": self.message, "fieldPath": format!(".{}", self.field())})
    }
}

impl Test {
    fn field(&self) -> &'static str {
        let (Has(field)
        | Lacks(field)
        | Is(field, _)
        | IsNot(field, _)
        | Matches(field, _)
        | Differs(field, _)) = self;
        field
    }

    fn holds(&self, object: &Value) -> bool {
        let value = self
            .field()
            .split('.')
            .fold(object, |value, name| &value[name]);
        match self {
            Has(_) => !value.is_null(),
            Lacks(_) => value.is_null(),
            Is(_, word) => value == word,
            IsNot(_, word) => value != word,
            Matches(_, pattern) => value.as_str().is_some_and(|text| matches(pattern, text)),
            Differs(_, pattern) => value.as_str().is_some_and(|text| !matches(pattern, text)),
        }
    }

    fn to_cel(&self) -> String {
        let field = self.field();
        let has = match field.split_once('.') {
            Some((parent, _)) => format!("(has(self.{parent}) && has(self.{field}))"),
            None => format!("has(self.{field})"),
        };
        match self {
            Has(_) => has,
            Lacks(_) => format!("!{has}"),
            Is(_, word) => format!("{has} && self.{field} == '{word}'"),
            IsNot(_, word) => format!("!({has} && self.{field} == '{word}')"),
            Matches(_, pattern) => format!("{has} && self.{field}.matches(r'{pattern}')"),
            Differs(_, pattern) => format!("{has} && !self.{field}.matches(r'{pattern}')"),
        }
    }
}

//! The stable words that name what went wrong, in conditions, events and errors.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Reason {
    // These pass by themselves, so the work is tried again.
    ConnectionFailed,
    /// A deadlock, a lock that was not granted in time, or a server that asks us to slow down.
    DatabaseBusy,
    /// The source can no longer show the moment that a scan reads; a retry takes a new one.
    SnapshotTooOld,
    StateUnavailable,

    // The process was told to end, or lost its turn. Nothing is wrong with the data.
    Interrupted,
    /// A newer writer has taken over the target.
    Superseded,
    TimedOut,

    // A person must act.
    InvalidSpec,
    SecretMissing,
    AuthenticationFailed,
    TlsFailed,
    DatabaseNotFound,
    PermissionDenied,
    TableNotFound,
    ColumnNotFound,
    KeyMissing,
    TypeUnsupported,
    /// The database or driver cannot do what the spec asks.
    Unsupported,
    LimitExceeded,
    SchemaChanged,
    RowRejected,
    DeleteLimitExceeded,
    LateCommitsUnknown,
    /// The database refused a statement for a cause that has no reason of its own.
    SqlFailed,
    SpoolFull,
    SourceChanged,
    StateMissing,
    StateDamaged,
    ArchiveLogOff,
    SupplementalLoggingOff,
    TableUnlogged,
    RedoMissing,
    RedoUnreadable,
    InternalError,

    // Only the operator can see these.
    NameConflict,
    ObjectRejected,
    QuotaExceeded,
    ImagePullFailed,
    Unschedulable,
    OutOfMemory,
    PodFailed,
    NotResponding,
    ScheduleMissed,
    Lagging,

    // It works, but is degraded.
    /// Some tables of a stream wait for a person while the rest go on.
    TablesStalled,
    RowsRejected,
    RowCountDropped,
    RunsOverlapping,
    IndexMissing,
    WatermarkHeld,
    TargetLocked,
    RedoRetentionShort,
    /// Earlier releases cannot read this word, so it is never saved in the state.
    WalRetained,
    /// The last comparison found differences. It is not saved either.
    RowsDiffer,
}

impl Reason {
    /// Whether trying again, with nothing changed, can help.
    pub fn is_transient(self) -> bool {
        use Reason::*;
        matches!(
            self,
            ConnectionFailed | DatabaseBusy | SnapshotTooOld | StateUnavailable
        )
    }

    /// Whether a Job should start a worker again that failed for this reason.
    pub fn is_worth_a_new_pod(self) -> bool {
        self.is_transient() || self == Reason::Interrupted
    }

    /// Whether a failure stays until somebody acts.
    pub fn needs_person(self) -> bool {
        use Reason::*;
        !self.is_transient()
            && !matches!(
                self,
                Interrupted
                    | Superseded
                    | TimedOut
                    | PodFailed
                    | NotResponding
                    | ScheduleMissed
                    | Lagging
            )
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, formatter)
    }
}

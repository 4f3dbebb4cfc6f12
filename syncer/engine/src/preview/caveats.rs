//! What a preview cannot foresee about this spec and these tables.

use redoflow_core::Result;

use crate::job::DryRun;
use crate::plan::TargetPlan;

/// Each completes "not foreseen:".
#[derive(Default)]
pub(super) struct Caveats(pub Vec<String>);

impl Caveats {
    pub fn of(run: &DryRun) -> Caveats {
        let mut caveats = Caveats::default();
        for target_plan in &run.plan.target_plans {
            let entry = &run.spec.tables[target_plan.entry.index];
            let path = target_plan.entry.path();
            if !entry.pre_sql.is_empty() {
                caveats.add(format!(
                    "what {path}.preSql does; the counts are for the target as it is now"
                ));
            }
            if !entry.post_sql.is_empty() {
                caveats.add(format!("what {path}.postSql does"));
            }
            caveats.add_table(run, target_plan);
        }
        if run.plan.schema.has_work() {
            caveats.add(
                "whether the rows satisfy the constraints that copySchema is yet to build".into(),
            );
        }
        caveats
    }

    fn add_table(&mut self, run: &DryRun, target_plan: &std::sync::Arc<TargetPlan>) {
        let name = &target_plan.table.name;
        for changed in &target_plan.triggered.changed {
            self.add(format!("what the triggers of {name} do to {changed}"));
        }
        if run.draft.replaces_all_rows(target_plan) && target_plan.has_unmapped_columns() {
            self.add(format!(
                "the unmapped columns of {name}, which Overwrite resets in every row, counted or not"
            ));
        }
    }

    pub fn add(&mut self, caveat: String) {
        if !self.0.contains(&caveat) {
            self.0.push(caveat);
        }
    }

    /// A question that the target will not answer leaves its subject unforeseen. The server's words
    /// may quote a value, so only the reason is given.
    pub fn unless_failed<T>(&mut self, subject: &str, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(answer) => Ok(Some(answer)),
            Err(error) if error.reason.is_transient() => Err(error),
            Err(error) => {
                self.add(format!(
                    "{subject}, which could not be tried ({})",
                    error.reason
                ));
                Ok(None)
            }
        }
    }
}

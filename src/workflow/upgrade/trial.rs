//! Several roles as one change: all are accepted together, or all are undone.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::event::Failure;
use crate::health::Component;
use crate::installed::Part;
use crate::role;
use crate::workflow::run::Site;
use crate::workflow::steps::runtime;

#[derive(Clone)]
struct Tried {
    role: &'static str,
    variables: Value,
}

/// The roles that a step has run so far. Each has kept the host's previous files.
#[derive(Default)]
pub struct Trial(Mutex<Vec<Tried>>);

impl Trial {
    fn tried(&self) -> MutexGuard<'_, Vec<Tried>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn last_first(&self) -> Vec<Tried> {
        self.tried().iter().rev().cloned().collect()
    }

    /// Not interruptible: a move must end either proven or undone.
    pub async fn run(
        &self,
        site: &Site,
        role: &'static str,
        variables: Value,
        components: &[Component],
    ) -> Result<role::Ran, Failure> {
        self.tried().push(Tried {
            role,
            variables: variables.clone(),
        });
        let run = role::Run {
            keep_previous: true,
            ..site.role_run(variables)?
        };
        let ran = site.run.project.role(role)?.run(&run).await?;
        if !site.is_plan() {
            site.step.progress("checking health");
            let health = site.view.health(&site.here);
            let proven = health.prove(components, site.timeout());
            site.step.without_fork(proven).await?;
        }
        Ok(ran)
    }

    pub(super) async fn accept(&self, site: &Site) -> Result<(), Failure> {
        for tried in self.last_first() {
            let role = site.run.project.role(tried.role)?;
            role.forget_previous(&site.role_run(tried.variables)?)
                .await?;
        }
        Ok(())
    }

    /// Puts back what this run or a killed one replaced. Gives whether there was any.
    pub(super) async fn undo(&self, site: &Site, part: Part) -> Result<bool, Failure> {
        let (mut restored, mut roles) = (false, self.last_first());
        // A killed run may have got further than this one. This is all that their handlers read.
        let variables = json!({"kubelet": {"has_credentials": true}});
        let runtime = runtime::role(site.cluster().runtime);
        let of_node = ["registries", runtime, "kubelet", "balancer"];
        for role in of_node.into_iter().filter(|_| part == Part::Node) {
            if roles.iter().all(|tried| tried.role != role) {
                let variables = variables.clone();
                roles.insert(0, Tried { role, variables });
            }
        }
        for tried in roles {
            let role = site.run.project.role(tried.role)?;
            restored |= role.restore(&site.role_run(tried.variables)?).await?;
        }
        if restored {
            let components = site.here.components(site.cluster());
            let health = site.view.health(&site.here);
            health.wait(&components, site.timeout()).await?;
        }
        Ok(restored)
    }
}

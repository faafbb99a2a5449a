//! Which projects may use a server that the operator has configured, and so its credentials.

use crate::domain::Error;
use crate::domain::id::{Id, ProjectId};

/// Those besides the first, which always may.
pub struct Projects(Vec<ProjectId>);

impl Projects {
    pub fn parse(ids: &[String]) -> Result<Self, String> {
        let project = |id: &String| {
            id.parse().map_err(|_| format!("`projects` must hold project ids, not `{id}`"))
        };
        ids.iter().map(project).collect::<Result<_, _>>().map(Self)
    }

    /// The server is a `noun`, whose settings are under `[table.name]`.
    pub fn admit(
        &self,
        project: ProjectId,
        noun: &str,
        table: &str,
        name: &str,
    ) -> Result<(), Error> {
        if project.ordinal() != 0 && !self.0.contains(&project) {
            return Err(Error::Forbidden(format!(
                "this project may not use {noun} `{name}`; add \"{project}\" to `projects` \
                 under [{table}.{name}] in config.toml"
            )));
        }
        Ok(())
    }
}

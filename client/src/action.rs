use std::path::{Path, PathBuf};

use countersign_proto::v1;
use serde_json::json;

use crate::Sandbox;
use crate::config::variable;
use crate::observe::resolve;

/// What an agent means to do. Unless told otherwise it is done here: on this host, in the current
/// directory and project, as this user.
#[derive(Clone, Debug)]
pub struct Action {
    tool: String,
    args: String,
    project: Option<PathBuf>,
    other_projects: Vec<PathBuf>,
    cwd: Option<PathBuf>,
    home: Option<PathBuf>,
    site: Option<String>,
    environment: Option<v1::Environment>,
    pub(crate) observes: bool,
    sandbox: v1::Sandbox,
    pub(crate) sandbox_works: fn() -> bool,
}

impl Action {
    /// Any tool. `args` is a JSON object, as text or as a `serde_json::Value`.
    pub fn tool(tool: impl Into<String>, args: impl ToString) -> Self {
        Self {
            tool: tool.into(),
            args: args.to_string(),
            project: None,
            other_projects: Vec::new(),
            cwd: None,
            home: None,
            site: None,
            environment: None,
            observes: true,
            sandbox: v1::Sandbox::Unspecified,
            sandbox_works: || false,
        }
    }

    /// A command line, as a shell would read it.
    pub fn shell(command: &str) -> Self {
        Self::tool("shell", json!({ "command": command }))
    }

    /// A program and its arguments, to be run without a shell.
    pub fn program<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        // Quoting fails only on a NUL, which this quoter lets through for policy to see.
        Self::shell(&shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default())
    }

    pub fn read_file(path: &str) -> Self {
        Self::tool("read_file", json!({ "path": path }))
    }

    pub fn write_file(path: &str, content: &str) -> Self {
        Self::tool("write_file", json!({ "path": path, "content": content }))
    }

    /// Where the agent was set to work, instead of `$COUNTERSIGN_PROJECT` or the current directory.
    /// Policy trusts it, so never take it from a model.
    pub fn in_project(self, project: impl Into<PathBuf>) -> Self {
        Self { project: Some(project.into()), ..self }
    }

    /// The other folders that the agent has open. Rules that ask or deny start their relative paths there too.
    pub fn beside_projects(self, other_projects: Vec<PathBuf>) -> Self {
        Self { other_projects, ..self }
    }

    /// Where the action runs. A model may choose it, since it does not move the project.
    pub fn in_directory(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(cwd.into()), ..self }
    }

    /// The home of the user that acts, if that is another one.
    pub fn with_home(self, home: impl Into<PathBuf>) -> Self {
        Self { home: Some(home.into()), ..self }
    }

    /// Instead of `$COUNTERSIGN_SITE` or the host's name.
    pub fn at_site(self, site: impl Into<String>) -> Self {
        Self { site: Some(site.into()), ..self }
    }

    /// The shell, user and variables that the command is started with. An approval holds only while they are the same.
    pub fn started_with(self, environment: v1::Environment) -> Self {
        Self { environment: Some(environment), ..self }
    }

    /// For an action that runs on another disk, as in a container. Policy then judges its paths as written.
    pub fn unobserved(self) -> Self {
        Self { observes: false, ..self }
    }

    /// Promises to run the command in the permit's `confinement`, if that is set, or not at all.
    pub fn confinable(self, sandbox: &Sandbox) -> Self {
        Self { sandbox: v1::Sandbox::Available, sandbox_works: sandbox.works, ..self }
    }

    /// For an asker that has a sandbox, and wants this command to run outside it.
    pub fn unconfined(self) -> Self {
        Self { sandbox: v1::Sandbox::Declined, ..self }
    }

    /// The action as it would happen now. It has no observations, which `gate` and `claim` add.
    pub fn to_wire(&self) -> v1::Action {
        let real = |path: Option<&Path>| Some(resolve(&std::path::absolute(path.unwrap_or(Path::new("."))).ok()?));
        let cwd = real(self.cwd.as_deref());
        let project = self.project.clone().or_else(|| variable("COUNTERSIGN_PROJECT").map(PathBuf::from));
        // The broker would take an empty project to be `cwd`, and the root is no workspace.
        let project = if project == self.cwd { cwd.clone() } else { real(project.as_deref()).or(Some("/".into())) };
        let home =
            self.home.clone().or_else(dirs::home_dir).filter(|home| home.is_absolute()).map(|home| resolve(&home));
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        // Two names that are not UTF-8 would become one. The broker refuses what this puts in their place.
        let text =
            |path: Option<PathBuf>| path.unwrap_or_default().into_os_string().into_string().unwrap_or("?".into());
        v1::Action {
            tool: self.tool.clone(),
            args: self.args.clone(),
            site: self.site.clone().or_else(|| variable("COUNTERSIGN_SITE")).unwrap_or_else(host),
            project: text(project),
            other_projects: self.other_projects.iter().map(|other| text(real(Some(other.as_path())))).collect(),
            cwd: text(cwd),
            home: text(home),
            environment: self.environment.clone(),
            sandbox: self.sandbox.into(),
            ..v1::Action::default()
        }
    }
}

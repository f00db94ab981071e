//! `confine`: what a hook or the cron runner puts before a command whose permit names a sandbox. It asks nobody.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

use countersign_client::v1::Confinement;

use crate::output::note;
use crate::sandbox::{self, HOW_TO_LEAVE};
use crate::signals::Signals;
use crate::{Exit, Failure, Global, Outcome};

#[derive(clap::Args)]
pub struct Confine {
    /// A permit's `confinement`. Without it, the exit status says whether commands can be confined here
    #[arg(long, value_name = "JSON", requires = "command", value_parser = |text: &str| serde_json::from_str::<Confinement>(text))]
    spec: Option<Confinement>,
    #[arg(trailing_var_arg = true, requires = "spec", value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Confine {
    pub async fn execute(self, global: &Global) -> Outcome {
        let Some(spec) = self.spec else {
            let works = (sandbox::own()?.works)();
            return if works {
                Ok(Exit::OK)
            } else {
                sandbox::probe().map(|_| Exit::OK).map_err(|why| Failure::new(Exit::FOUND_FAULT, why))
            };
        };
        let code = match sandbox::run(&spec, &self.command, global.home().ok(), &mut Signals::to_relay()?).await {
            Ok(status) => status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()),
            Err(error) => {
                note(format_args!(
                    "countersign: the command did not run, as it cannot be confined: {error}. {HOW_TO_LEAVE}"
                ));
                126
            }
        };
        Ok(Exit(code.try_into().unwrap_or(u8::MAX)))
    }
}

//! The hooks that `install` has put into agents' settings, and whether their commands can be confined.

use countersign_adapters::hook::Host;
use countersign_adapters::install::{Installed, can_confine, installed};

use super::Report;
use crate::sandbox;

/// `wants_sandbox` if the policy has the `confined` preset.
pub async fn check(wants_sandbox: bool, report: &mut Report) {
    match sandbox::probe() {
        Ok(program) => report.ok("sandbox", format_args!("{} can confine commands", program.display())),
        Err(why) if wants_sandbox => {
            report.warn(
                "sandbox",
                format_args!("no command can be confined, so each one asks: {why}"),
                "mend that, or set preset = \"coding\"",
            );
        }
        Err(why) => report.skip("sandbox", format_args!("the confined preset would not work here: {why}")),
    }
    let installed = installed();
    if installed.is_empty() {
        report.skip("hooks", "none is installed; see `countersign init`");
    }
    for Installed { host, fault, confines } in installed {
        let again = format!("countersign install {host}");
        let able = match Host::named(host).filter(|_| wants_sandbox || confines) {
            Some(named) => Some(can_confine(named, None).await),
            None => None,
        };
        match (fault, able) {
            (Some(fault), _) => report.fail("hooks", format_args!("{host}: {fault}"), again),
            (None, Some(Err(why))) if confines && wants_sandbox => {
                report.fail(
                    "hooks",
                    format_args!("{host} may run a command bare that should be confined: {why}"),
                    again,
                );
            }
            (None, Some(Err(why))) if wants_sandbox => {
                report.warn(
                    "hooks",
                    format_args!("{host}'s commands are judged as under coding: {why}"),
                    format_args!("upgrade it, then {again}"),
                );
            }
            (None, Some(Ok(()))) if !confines => {
                report.warn("hooks", format_args!("{host}'s hook does not confine commands"), again)
            }
            (None, _) => report.ok("hooks", format_args!("installed for {host}")),
        }
    }
}

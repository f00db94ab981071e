//! Every call, with who may make it and what it may take. A call that is not here is refused.

use countersign_proto::v1::Role::{self, Admin, Agent, Auditor, Cron, Gateway, Person};

pub struct Rpc {
    pub name: &'static str,
    pub roles: &'static [Role],
    pub body: Body,
    /// It can stay open for minutes, so it counts against its caller's waiters.
    pub waits: bool,
    /// It is taken when its caller's budget is spent or the disk is nearly full. An asker's call is so only if it ends
    /// something, which its handler finds out.
    pub is_vital: bool,
    /// Its answer can be megabytes, so a caller gets only a few at a time.
    pub answers_much: bool,
    /// Open to a browser's sign-in. A cookie is easier to lose than a token, so it makes no lasting token, policy or backup.
    pub for_browsers: bool,
    /// Open to the credential of a job's run, which must not start runs or say how its own ended.
    pub for_runs: bool,
}

/// What decides how large a call may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    Plain,
    Action,
    Policy,
    Jobs,
    /// Small messages for as long as the call lasts.
    Stream,
}

const ANYONE: &[Role] = &[Agent, Cron, Person, Gateway, Auditor, Admin];
const ASKERS: &[Role] = &[Agent, Cron];
const OBSERVERS: &[Role] = &[Person, Gateway, Auditor, Admin];
const READERS: &[Role] = &[Person, Auditor, Admin];
const PEOPLE: &[Role] = &[Person, Admin];

static RPCS: &[Rpc] = &[
    // ApprovalService
    rpc("Submit", ASKERS).carries(Body::Action),
    rpc("Wait", ANYONE).waits(),
    rpc("Claim", ASKERS).carries(Body::Action).vital(),
    rpc("Report", ASKERS),
    rpc("Cancel", &[Agent, Cron, Person, Admin]).vital().for_browsers(),
    rpc("Vote", &[Person, Admin, Gateway]).vital().for_browsers(),
    rpc("GetRequest", ANYONE).answers_much().for_browsers(),
    rpc("ListRequests", ANYONE).answers_much().for_browsers(),
    rpc("Watch", ANYONE).waits().for_browsers(),
    rpc("ListEvents", ANYONE).answers_much(),
    rpc("WhoAmI", ANYONE).for_browsers(),
    rpc("GetReceiptKeys", ANYONE),
    // AdminService
    rpc("ListGrants", ANYONE).answers_much().for_browsers(),
    rpc("RevokeGrant", PEOPLE).vital().for_browsers(),
    rpc("SetYolo", PEOPLE).vital().for_browsers(),
    rpc("ResetSession", PEOPLE),
    rpc("EndSession", &[Agent, Cron, Person, Admin]).vital(),
    rpc("Freeze", &[Person, Gateway, Admin]).vital().for_browsers(),
    rpc("Unfreeze", &[Admin]).vital().for_browsers(),
    rpc("ApplyPolicy", &[Admin]).carries(Body::Policy).vital(),
    rpc("GetPolicy", &[Auditor, Admin]),
    rpc("CreateToken", &[Admin]).vital(),
    rpc("ListTokens", &[Auditor, Admin]),
    rpc("RevokeToken", &[Admin]).vital(),
    rpc("ConfirmToken", &[Admin]).vital(),
    // OperationsService
    rpc("GetStatus", OBSERVERS).for_browsers(),
    rpc("GetOverview", READERS).for_browsers(),
    rpc("ListRecords", READERS).answers_much().for_browsers(),
    rpc("Backup", &[Admin]).waits(),
    rpc("CheckStore", &[Auditor, Admin]).waits(),
    rpc("CreateSignIn", READERS).vital(),
    rpc("SignIn", READERS).vital(),
    rpc("SignOut", READERS).vital().for_browsers(),
    rpc("SignInTerminal", READERS).vital().for_browsers(),
    // WorkerService
    rpc("RecordDelivery", &[Gateway]).vital(),
    rpc("ListDeliveries", OBSERVERS).for_browsers(),
    rpc("FindPeople", &[Gateway]),
    rpc("RecordActivity", &[Gateway]).vital(),
    rpc("HoldLease", &[Gateway]).vital(),
    rpc("TakeSlot", &[Cron]).not_for_runs(),
    rpc("EndSlot", &[Cron]).vital().not_for_runs(),
    rpc("ListSlots", ANYONE).answers_much().for_browsers(),
    rpc("MissSlots", &[Cron]).not_for_runs(),
    rpc("DeclareJobs", &[Cron]).carries(Body::Jobs).not_for_runs(),
    rpc("ListJobs", ANYONE).answers_much().for_browsers(),
    rpc("TriggerJob", &[Cron, Person, Admin]).not_for_runs(),
    // gRPC reflection
    rpc("ServerReflectionInfo", ANYONE).carries(Body::Stream).waits(),
];

const fn rpc(name: &'static str, roles: &'static [Role]) -> Rpc {
    Rpc {
        name,
        roles,
        body: Body::Plain,
        waits: false,
        is_vital: false,
        answers_much: false,
        for_browsers: false,
        for_runs: true,
    }
}

impl Rpc {
    /// The call that a gRPC or JSON path ends in.
    pub fn at(path: &str) -> Option<&'static Self> {
        let name = path.rsplit('/').next()?;
        RPCS.iter().find(|rpc| rpc.name == name)
    }

    const fn carries(self, body: Body) -> Self {
        Self { body, ..self }
    }

    const fn waits(self) -> Self {
        Self { waits: true, ..self }
    }

    const fn vital(self) -> Self {
        Self { is_vital: true, ..self }
    }

    const fn answers_much(self) -> Self {
        Self { answers_much: true, ..self }
    }

    const fn for_browsers(self) -> Self {
        Self { for_browsers: true, ..self }
    }

    const fn not_for_runs(self) -> Self {
        Self { for_runs: false, ..self }
    }
}

//! The parent's end of a supervised process.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::Arc;

use itertools::Itertools;
use tempfile::TempPath;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio_util::task::AbortOnDropHandle;

use crate::program::SHELL;
use crate::sandbox::{OutputScanner, Policy, WatchMode};
use crate::supervisor::wire::{self, Launch, Opening, Order, Report};
use crate::{
    Denials, Ended, ExecEnv, Meter, Program, SandboxError, Stop, environment, network, supervisor,
};

/// Linux refuses one argument of 128 KB, so longer commands travel in a file.
const LONGEST_INLINE_COMMAND: usize = 64 * 1024;

/// Why a process could not be run to its end.
#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("the program `{program}` was not found; install it or add its folder to PATH")]
    NotFound { program: String },
    #[error("cannot execute `{program}`: {cause}")]
    CannotExecute { program: String, cause: String },
    #[error("cannot use the folder {}: {cause}", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error("cannot start the supervisor {}: {cause}", path.display())]
    SupervisorStart { path: PathBuf, cause: io::Error },
    #[error("the supervisor failed: {0}")]
    Supervisor(String),
    #[error("the supervisor was killed before the program had ended")]
    SupervisorLost,
    #[error("the program left process {pid} running as another user; end it by hand")]
    Survivor { pid: i32 },
    #[error("the program printed more than {limit} bytes")]
    OutputTooLarge { limit: usize },
    #[error("cannot run a process: {0}")]
    Io(#[from] io::Error),
}

/// A running program and all that it starts. Dropping it ends them, without waiting.
pub struct Process {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    supervisor: Child,
    reports: Lines<BufReader<OwnedReadHalf>>,
    orders: OwnedWriteHalf,
    ordered: Option<Order>,
    outcome: Option<Report>,
    policy: Option<Arc<Policy>>,
    dir: PathBuf,
    denials: Denials,
    refusals: network::Refusals,
    /// The names of the secrets that a guard of its might lack.
    withheld: Vec<String>,
    meter: Meter,
    gateway: Option<AbortOnDropHandle<()>>,
    _script: Option<TempPath>,
    _shared_ports: Option<Arc<network::shared_ports::Link>>,
}

impl ExecEnv {
    /// Starts `program` with all three streams piped.
    pub async fn spawn(&self, program: Program) -> Result<Process, ProcessError> {
        let (theirs, ours) = io::pipe()?;
        let mut process =
            self.start(program, theirs.into(), Stdio::piped(), Stdio::piped()).await?;
        process.stdin = Some(ChildStdin::from_std(OwnedFd::from(ours).into())?);
        Ok(process)
    }

    /// Boxed, or each crate that awaits it would compile it again.
    pub(crate) fn start(
        &self,
        program: Program,
        stdin: OwnedFd,
        stdout: Stdio,
        stderr: Stdio,
    ) -> Pin<Box<dyn Future<Output = Result<Process, ProcessError>> + Send + '_>> {
        Box::pin(self.start_supervised(program, stdin, stdout, stderr))
    }

    async fn start_supervised(
        &self,
        program: Program,
        stdin: OwnedFd,
        stdout: Stdio,
        stderr: Stdio,
    ) -> Result<Process, ProcessError> {
        let name = program.argv.first().map(|name| name.to_string_lossy().into_owned());
        let (env, hosts) = (self.clone(), program.hosts.clone());
        let has_guards = program.has_guards || program.watch == Some(WatchMode::Guard);
        let left_out = has_guards.then(|| program.withheld_env.clone());
        let blocking = move || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            let (from_supervisor, to_gateway) = std::os::unix::net::UnixStream::pair()?;
            let leases = env.leases.iter().map(|lease| lease.as_fd());
            let own = [stdin.as_fd(), to_gateway.as_fd()];
            let files: Vec<_> = own.into_iter().chain(leases).collect();
            wire::send_files(&ours, &files)?;
            // Started first, so that it loads while the launch is worked out.
            let mut command = supervisor::command(&env.supervisor, &env.scope);
            command.stdin(OwnedFd::from(theirs)).stdout(stdout).stderr(stderr);
            let supervisor = supervisor::shielded(move || command.spawn()).map_err(|cause| {
                ProcessError::SupervisorStart { path: env.supervisor.clone(), cause }
            })?;
            let (launch, script) = prepare(&env, program)?;
            Ok::<_, ProcessError>((supervisor, ours, from_supervisor, launch, script))
        };
        let (mut supervisor, channel, from_supervisor, launch, script) =
            crate::spawn_blocking(blocking).await.map_err(io::Error::other)??;

        channel.set_nonblocking(true)?;
        let (reports, orders) = UnixStream::from_std(channel)?.into_split();
        let (encoded, Launch { policy, env: variables, shares_ports, .. }) =
            (launch.encode()?, launch);
        let withheld = left_out.map(|names| environment::withheld(self, &names, &variables));
        let mut process = Process {
            stdin: None,
            stdout: supervisor.stdout.take(),
            stderr: supervisor.stderr.take(),
            supervisor,
            reports: BufReader::new(reports).lines(),
            orders,
            ordered: None,
            outcome: None,
            policy: policy.map(Arc::new),
            dir: self.cwd(),
            denials: self.denials.clone(),
            refusals: network::Refusals::new(&self.network),
            withheld: withheld.unwrap_or_default(),
            meter: self.meter.clone(),
            gateway: None,
            _script: script,
            _shared_ports: None,
        };
        // If this fails the supervisor is gone, and its report, or the lack of one, says why.
        let _ = process.orders.write_all(&encoded).await;
        let report = process.next_report().await;
        if let Some(Report::Started) = report {
            if process.policy.is_some() {
                // They were sent before that report, so this does not block.
                let sockets = wire::receive_files(&from_supervisor)?;
                process._shared_ports =
                    shares_ports.then(|| self.shared_ports.add(from_supervisor));
                // It may be dropped a moment after the program has ended, and must hold no lease then.
                let (env, pid) =
                    (ExecEnv { leases: Vec::new(), ..self.clone() }, process.supervisor.id());
                let refusals = process.refusals.clone();
                let serving = async move {
                    network::serve(sockets, env, hosts, &variables, pid, refusals).await
                };
                process.gateway = Some(AbortOnDropHandle::new(tokio::spawn(serving)));
            }
            return Ok(process);
        }
        process.outcome = report.clone();
        let ended = process.wait(&Stop::new()).await;
        let program = name.unwrap_or_default();
        Err(match (report, ended) {
            (Some(Report::NotFound), _) => ProcessError::NotFound { program },
            (Some(Report::CannotExecute(cause)), _) => {
                ProcessError::CannotExecute { program, cause }
            }
            (Some(Report::NoSandbox(cause)), _) => SandboxError::new(cause).into(),
            (_, ended) => ended.err().unwrap_or(ProcessError::SupervisorLost),
        })
    }
}

fn prepare(
    env: &ExecEnv,
    mut program: Program,
) -> Result<(Launch, Option<TempPath>), ProcessError> {
    for path in [&env.cwd(), &env.tmp] {
        std::fs::metadata(path)
            .map_err(|cause| ProcessError::Folder { path: path.clone(), cause })?;
    }
    let mut script = None;
    if let Some(command) = program.shell_command().filter(|c| c.len() > LONGEST_INLINE_COMMAND) {
        let mut file = tempfile::Builder::new().prefix("command-").tempfile_in(&env.tmp)?;
        file.write_all(command.as_encoded_bytes())?;
        program.argv = vec![SHELL[0].into(), file.path().into()];
        script = Some(file.into_temp_path());
    }
    let mut variables = environment::build(env, &program)?;
    let policy = Policy::new(env, &program, &mut variables)?;
    variables.0.extend(program.configured_env);
    let is_rerun = program.watch == Some(WatchMode::Rerun);
    let watcher = if is_rerun { env.rerun_watcher() } else { env.guard_watcher() };
    if let Some((watch, watcher)) = program.watch.zip(watcher) {
        let words = [watcher.into()].into_iter().chain(watch.arguments().map(Into::into));
        program.argv.splice(..0, words);
    }
    // A broker has the gateway judge each connection instead.
    let lacks_broker = policy.as_ref().is_some_and(|it| !it.machine.has_broker);
    let given = if lacks_broker { env.network.given() } else { Vec::new() };
    let local = program.hosts.iter().chain(&given).filter(|host| host.is_local());
    let opening = match local.clone().any(|host| host.port().is_none()) {
        _ if env.network.is_open() => Opening::Everything,
        true => Opening::Loopback,
        false => Opening::Nothing,
    };
    let open_ports = local.filter_map(|host| host.port()).unique().collect();
    let (dir, argv, uses_java) = (env.dir.clone(), program.argv, env.uses_java());
    let launch = Launch {
        dir,
        cwd: env.cwd(),
        argv,
        env: variables,
        policy,
        open_ports,
        opening,
        uses_java,
        shares_ports: program.shares_ports,
    };
    Ok((launch, script))
}

impl Process {
    /// Reads what the program prints for the files that it was refused.
    pub(crate) fn scanner(&self) -> OutputScanner {
        let (refusals, withheld) = (self.refusals.clone(), self.withheld.clone());
        OutputScanner::new(
            self.policy.clone(),
            self.dir.clone(),
            self.denials.clone(),
            refusals,
            withheld,
        )
    }

    /// `None` once the supervisor is gone, which may also show as a reset connection. Cancel-safe.
    async fn next_report(&mut self) -> Option<Report> {
        loop {
            match serde_json::from_str(&self.reports.next_line().await.ok()??) {
                Ok(Report::SocketRefused(path)) => self.scanner().note_socket(path.as_ref()),
                Ok(Report::WriteRefused(path)) => {
                    let denial = self.policy.as_ref().and_then(|it| it.denial(path.as_ref(), true));
                    denial.into_iter().for_each(|denial| self.denials.note(denial));
                }
                Ok(Report::Used(used)) => self.meter.add(used),
                report => {
                    return Some(report.unwrap_or_else(|error| Report::Failed(error.to_string())));
                }
            }
        }
    }

    /// Resolves once the program has exited and every descendant is dead. Cancel-safe.
    ///
    /// On `stop` the tree gets SIGTERM, two seconds of grace and SIGKILL; a kill skips the grace.
    pub async fn wait(&mut self, stop: &Stop) -> Result<Ended, ProcessError> {
        loop {
            let ordered = self.ordered;
            let order = tokio::select! {
                biased;
                report = self.next_report() => match report {
                    Some(Report::Survivor(pid)) => return Err(ProcessError::Survivor { pid }),
                    Some(report) => {
                        self.outcome = Some(report);
                        continue;
                    }
                    None => break,
                },
                () = stop.killed(), if ordered < Some(Order::Kill) => Order::Kill,
                () = stop.requested(), if ordered.is_none() => Order::Terminate,
            };
            // A supervisor that has just finished takes no more orders, and needs none.
            let _ = self.orders.write_all(&[order as u8]).await;
            self.ordered = Some(order);
        }
        self.gateway = None;
        let status = self.supervisor.wait().await?;
        if let Some(policy) = self.policy.clone() {
            // Nothing has to wait for this.
            drop(crate::spawn_blocking(move || std::fs::remove_dir_all(&policy.scratch)));
        }
        match &self.outcome {
            Some(Report::Ended(Ended::Stopped)) if !status.success() && self.ordered.is_none() => {
                Err(ProcessError::SupervisorLost)
            }
            Some(Report::Ended(ended)) => Ok(*ended),
            Some(Report::Failed(cause)) => Err(ProcessError::Supervisor(cause.clone())),
            _ => Err(ProcessError::SupervisorLost),
        }
    }
}

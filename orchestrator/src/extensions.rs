//! The repository's hooks, skills, MCP servers and plugins, and the built-in agent's memory.

use std::path::Path;

use deepcode_config::plan::{Plan, TaskSpec, Work};
use deepcode_config::settings::{AgentName, Layer, NATIVE};
use deepcode_harness::Logins;
pub use deepcode_harness::{Catalog, Extensions, Offer, Prompt};
use serde_json::{Value, json};

use crate::agents::{Sources, logins, memory, trust_state, trust_store};
use crate::{Error, Prepared, Result, Workspace, layout};

const DREAM: &str = "Tidy the notes.";

/// The skills of the user and of the checkout.
pub struct Skills {
    /// Those that were found.
    pub catalog: Catalog,
    /// Why tasks would fail before their first request.
    pub broken: Vec<String>,
    /// Problems with the rest of the set-up, and what was left out of it.
    pub notes: Vec<String>,
}

impl Workspace {
    fn checkout_or_refuse(&self) -> Result<&Path> {
        self.repo().checkout().ok_or(Error::NothingToTrust)
    }

    /// What the checkout would run once trusted, and whether it is.
    pub fn offer(&self) -> Result<Option<(Offer, bool)>> {
        let checkout = self.checkout_or_refuse()?;
        let Some(offer) = Offer::read(checkout)? else { return Ok(None) };
        let is_trusted = trust_store(checkout)?.has(&offer.digest());
        Ok(Some((offer, is_trusted)))
    }

    /// Lets runs use the hooks, servers and plugins of `offer`, for as long as they stay as they are.
    pub fn trust(&self, offer: &Offer) -> Result<()> {
        self.refuse_nesting()?;
        Ok(trust_store(self.checkout_or_refuse()?)?.accept(offer)?)
    }

    /// Takes back all trust in this checkout.
    pub fn distrust(&self) -> Result<()> {
        self.refuse_nesting()?;
        Ok(trust_store(self.checkout_or_refuse()?)?.revoke()?)
    }

    /// What a run would find now, and the user's and the checkout's commands.
    fn setup(&self) -> Result<(Extensions, Vec<Prompt>)> {
        let checkout = self.repo().checkout();
        let settings = layout::settings(Layer::default(), checkout)?;
        let standing = trust_state(checkout);
        let sources = Sources {
            repo: self.repo(),
            checkout,
            subfolder: None,
            standing: &standing,
            settings: &settings,
            on_worker: None,
        };
        let mut setup = sources.gather()?;
        sources.home()?.add_claude_servers(&mut setup, checkout);
        let mut setup = setup.with_plugins(|_| true);
        setup.problems.extend(standing.note(true));
        Ok((setup, sources.home()?.prompts("commands", checkout)))
    }

    /// The skills and the commands that a person can call by name. Of two with one name, the first counts.
    pub fn prompts(&self) -> Result<Vec<Prompt>> {
        let (setup, commands) = self.setup()?;
        Ok(setup.skills.iter().flat_map(Prompt::of_skills).chain(commands).collect())
    }

    /// Logs in to the MCP server `name`. `visit` is given the address for the user's browser.
    pub fn log_in(
        &self,
        name: &str,
        (client_id, port): (Option<String>, u16),
        visit: impl FnOnce(&str),
    ) -> Result<()> {
        self.with_login(name, async |logins, url| {
            let login = logins.begin(url, client_id, port).await?;
            visit(login.url());
            login.finish().await
        })
    }

    /// Deletes the tokens for the MCP server `name`.
    pub fn log_out(&self, name: &str) -> Result<()> {
        self.with_login(name, async |logins, url| logins.remove(url).await)
    }

    fn with_login(
        &self,
        name: &str,
        work: impl AsyncFnOnce(Logins, &str) -> Result<(), String>,
    ) -> Result<()> {
        self.refuse_nesting()?;
        let failed = |cause| Error::Login { server: name.into(), cause };
        let servers = self.setup()?.0.servers;
        let Some(server) = servers.get(name).filter(|it| it.url.is_some()) else {
            let known =
                deepcode_text::list(servers.iter().filter(|it| it.1.url.is_some()).map(|it| it.0));
            let known = if known.is_empty() {
                "none is set up or trusted".into()
            } else {
                format!("these are: {known}")
            };
            return Err(failed(format!("it is not an MCP server with a `url`; {known}")));
        };
        let url = deepcode_harness::address_of(server).map_err(failed)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime
            .map_err(|error| failed(error.to_string()))?
            .block_on(work(logins()?, &url))
            .map_err(failed)
    }

    /// The skills that a run would find now.
    pub fn skills(&self) -> Result<Skills> {
        let setup = self.setup()?.0;
        let (catalog, tools) = (Catalog::read(&setup.skills), deepcode_harness::tool_names(&setup));
        let mut broken: Vec<_> =
            catalog.skills.iter().filter_map(|it| catalog.validate(it, &tools).err()).collect();
        broken.dedup();
        Ok(Skills { catalog, broken, notes: setup.problems })
    }

    /// A run that tidies the memory, unless that is empty.
    pub fn dream(&self, model: Option<String>) -> Result<Option<Prepared>> {
        if memory(self.repo()).notes().map_err(|error| Error::Memory(error.into()))?.is_empty() {
            return Ok(None);
        }
        let flags =
            Layer { check: Some(String::new()), setup: Some(String::new()), ..Layer::default() };
        let settings = layout::settings(flags, self.repo().checkout())?;
        let task = TaskSpec {
            agent: Some(AgentName::native()),
            model,
            preset: Some("dream".into()),
            isolate: false,
            fallback: Some(Vec::new()),
            ..TaskSpec::new("dream".parse().expect("a valid name"), Work::Prompt(DREAM.into()))
        };
        self.prepare_plan(Plan::new(settings, vec![task])).map(Some)
    }

    /// Puts the memory back as it was before the last [`Self::dream`].
    pub fn restore_memory(&self) -> Result<()> {
        self.refuse_nesting()?;
        Ok(memory(self.repo()).restore()?)
    }
}

/// The plan of [`Workspace::dream`], for a schedule.
pub fn dream_plan(model: Option<String>) -> Value {
    let mut task = json!({
        "name": "dream", "prompt": DREAM, "agent": NATIVE, "preset": "dream", "isolate": false, "fallback": [],
    });
    model.into_iter().for_each(|model| task["model"] = model.into());
    json!({ "check": "", "setup": "", "tasks": [task] })
}

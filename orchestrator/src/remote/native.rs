//! What the built-in agent needs of a worker's config, and what a worker's has.

use deepcode_config::settings::{AgentName, Settings};
use deepcode_harness::{Native, Preset};
use deepcode_remote::ForNative;
use itertools::Itertools;

use crate::agents::native::agent;

/// One of the agents of an attempt.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Role<'a> {
    pub agent: &'a AgentName,
    pub model: Option<&'a str>,
    pub preset: Option<&'a str>,
}

impl<'a> Role<'a> {
    pub fn reviewer(agent: &'a AgentName, settings: &'a Settings) -> Self {
        Self { agent, model: settings.model_of(agent), preset: None }
    }
}

pub(super) fn needed(roles: &[Role], settings: &Settings) -> Vec<ForNative> {
    let of_role = |Role { model, preset, .. }: &Role| {
        let model = model.map(String::from).or_else(|| agent(settings).model);
        let provider = |model: String| ForNative::Provider(model.split('/').take(1).collect());
        let preset = preset.or(settings.native.preset.as_deref());
        let own = preset.filter(|name| Preset::built_in(name).is_none());
        [Some(model.map_or(ForNative::Model, provider)), own.map(|it| ForNative::Preset(it.into()))]
    };
    roles
        .iter()
        .filter(|role| role.agent.is_native())
        .flat_map(of_role)
        .flatten()
        .unique()
        .collect()
}

pub(super) fn offered(settings: &Settings) -> Vec<ForNative> {
    let Native { providers, .. } = agent(settings);
    let usable = providers.usable().into_iter().map(|name| ForNative::Provider(name.into()));
    let has_model = providers.validate(settings.native.native_model.as_deref()).is_ok();
    let presets = settings.native.presets.keys().cloned().map(ForNative::Preset);
    usable.chain(has_model.then_some(ForNative::Model)).chain(presets).collect()
}

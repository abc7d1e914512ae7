//! deepcode's built-in coding agent: one more [`Backend`](deepcode_worker::Backend), named [`Native`].
//!
//! A turn is steps, and a step is one frozen request and its tool calls. Requests are derived from
//! the thread's log, which [`Thread`] reads back. Everything else plugs in: a [`Tool`] is called
//! through the one pipeline, an [`Observer`] watches and steps in, a [`Composition`] puts them
//! together, and the [`Host`] supplies what only the caller has.

mod backend;
mod code;
mod composition;
mod digest;
mod extensions;
mod hooks;
mod mcp;
mod memory;
mod model;
mod observer;
mod policy;
mod preset;
mod skills;
mod thread;
mod tools;
mod turn;
mod web;

pub use deepcode_types::{Decision, Mode, PluginChoice, Preset, Rule, Seed};

pub use backend::{Host, Moment, Native, Snapshots};
pub use code::RunCode;
pub use composition::{Composition, ContextPolicy};
pub use extensions::{ExtensionError, Extensions, Home, Offer, SKILL_FOLDERS, TrustStore};
pub use hooks::{Hook, HookEvent, Subagent};
pub use mcp::{Login, Logins, Server, address_of};
pub use memory::{Memory, MemoryAnswer, MemoryCall, MemoryError, MemoryLink};
pub use model::{
    Api, Call, Failure, FailureKind, Feature, Finish, Frame, Part, Provider, ProviderError,
    Providers, Reply, Request, RetryPolicy, Thought, ToolSpec, Wire,
};
pub use observer::{Advice, Equipment, Observer, Point, Seen};
pub use policy::{Approval, Approver, Permissions, Question};
pub use preset::{PresetInputs, tool_names};
pub use skills::{Catalog, LeftOut, Prompt, Skill, SkillRoot};
pub use thread::{
    Event, GoalStatus, Image, Item, Purpose, Source, Thread, ThreadError, Told, ToolResult,
    TurnRecord,
};
pub use tools::files::{FileError, Files};
pub use tools::jobs::Jobs;
pub use tools::{Effect, Output, Subject, Tool, standard_tools};
pub use turn::{CallContext, GO_ON, Goal, TurnContext, conversation};
pub use web::WebFetch;

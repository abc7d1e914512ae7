//! Choosing an earlier conversation.

use console::style;
use crossterm::event::{Event, KeyCode, KeyModifiers};
use deepcode_orchestrator::session::{Conversation, ConversationId};
use deepcode_report::text::short_line;
use jiff::tz::TimeZone;

use super::App;
use super::footer::Footer;
use super::screen::Screen;

const MOST: usize = 50;

/// `None` if the user chooses none. The one that is `open` is not offered.
pub fn choose(
    app: &App,
    screen: &mut Screen,
    open: Option<&ConversationId>,
) -> Option<ConversationId> {
    let mut all = app.workspace.conversations(MOST);
    all.retain(|it| Some(&it.id) != open);
    if all.is_empty() {
        screen.draw(
            vec![style("  There is no other conversation.").dim().to_string()],
            &Footer::default(),
        );
        return None;
    }
    let mut chosen: usize = 0;
    loop {
        let room = screen.size().1.saturating_sub(3).clamp(1, 10);
        let shown = all.iter().enumerate().skip((chosen + 1).saturating_sub(room)).take(room);
        let heading =
            format!("{} {}", style("Resume which?").bold(), style("↑ ↓ and Enter, or Esc").dim());
        let rows = [heading].into_iter().chain(shown.map(|(at, it)| row(it, at == chosen)));
        screen.draw(Vec::new(), &Footer { rows: rows.collect(), cursor: (0, 0) });
        for event in app.events()? {
            let Event::Key(key) = event? else { continue };
            match key.code {
                KeyCode::Up | KeyCode::Char('k') => chosen = chosen.saturating_sub(1),
                KeyCode::Down | KeyCode::Char('j') => chosen = (chosen + 1).min(all.len() - 1),
                KeyCode::Enter => return Some(all.swap_remove(chosen).id),
                KeyCode::Esc => return None,
                KeyCode::Char('c' | 'd') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                    return None;
                }
                _ => {}
            }
        }
    }
}

fn row(Conversation { started, prompts, .. }: &Conversation, is_chosen: bool) -> String {
    let started = started.to_zoned_datetime(TimeZone::system());
    let text = format!(
        "{}  {}",
        started.strftime("%b %d %H:%M"),
        short_line(prompts.first().map_or("", String::as_str), 200)
    );
    if is_chosen { style(format!("› {text}")).cyan().to_string() } else { format!("  {text}") }
}

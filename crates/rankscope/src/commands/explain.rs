//! `rankscope explain`

use std::io::Write;

use rankscope_sass::Instruction;

/// Explain a GPU instruction, part by part
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rankscope explain 'LDG.E.64 R2, desc[UR4][R2.64+0x10]'")]
pub struct Arguments {
    /// As nvdisasm, cuobjdump or cuda-gdb prints it
    #[arg(value_name = "INSTRUCTION", required = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

pub fn execute(arguments: Arguments) -> crate::Outcome {
    let text = arguments.words.join(" ");
    let instruction = Instruction::parse(&text).ok_or_else(|| {
        format!("`{text}` is not a GPU instruction\nhelp: write it as nvdisasm does, in capitals, as in 'CALL.ABS.NOINC R6'")
    })?;
    let parts = instruction.explain(None);
    let width = parts.iter().map(|it| it.part.chars().count()).max().unwrap_or(0).min(40);
    let lines = parts.iter().map(|it| format!("  {:width$}  {}\n", it.part, it.meaning));
    // A reader that has seen enough, such as `head`, is no error.
    let _ = write!(std::io::stdout(), "{}\n{}", instruction.text, lines.collect::<String>());
    Ok(0)
}

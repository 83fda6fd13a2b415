import type { LogLine, NoticeLevel } from '../../client/types.js';
import { serviceClient } from '../open-client.js';
import { Exit } from '../exit-status.js';
import { noticeLines } from '../query/error-lines.js';
import { safeJson } from '../terminal/safe-text.js';
import type { TerminalStyle } from '../terminal/style.js';
import { Terminal } from '../terminal/terminal.js';
import { count } from '../terminal/text.js';

interface FollowFlags {
  url?: string;
  target?: string[];
  min?: NoticeLevel;
  format?: 'text' | 'ndjson';
}

export async function follow(flags: FollowFlags): Promise<number> {
  const terminal = new Terminal();
  const hangUp = new AbortController();
  terminal.onOutFailure = () => hangUp.abort();
  const raw = flags.format === 'ndjson';
  const onOpen = (): void =>
    terminal.printErr([terminal.errStyle.dim('Following the notice log. Ctrl-C stops.')]);
  const log = serviceClient(flags).notices(
    { targets: flags.target, min: flags.min },
    { raw, onOpen, signal: hangUp.signal },
  );
  try {
    for await (const line of log)
      await terminal.print(raw ? [safeJson(line.raw!)] : textOf(line, terminal.outStyle));
  } catch (error) {
    if (!terminal.outFailure) throw error;
    if (terminal.pipeClosed) return Exit.SIGPIPE;
  }
  terminal.printErr([terminal.lostOutput ?? 'The service ended the log.']);
  return Exit.failed;
}

function textOf(line: LogLine, style: TerminalStyle): string[] {
  const source = `${new Date(line.time).toTimeString().slice(0, 'hh:mm:ss'.length)} ${line.target}`;
  if (!('dropped' in line)) return noticeLines(source, { ...line, message: line.msg }, style);
  return noticeLines(
    source,
    { severity: 'WARNING', message: `${count(line.dropped, 'notice')} dropped here` },
    style,
  );
}

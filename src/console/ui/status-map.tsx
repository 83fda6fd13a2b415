import {
  useLayoutEffect,
  useRef,
  useState,
  type KeyboardEvent,
  type MouseEvent,
  type ReactNode,
} from 'react';
import { byStatus, STATUS_TONES, type Status, type Tone } from './badge.js';
import { classes, formatCount } from './format.js';
import { useStore } from './store.js';
import { colorOf, theme } from './theme.js';
import { useSize } from './use-size.js';
import './status-map.css';

export interface MapTarget {
  name: string;
  /** A status, or any other word if there is a `tone`. */
  status: string;
  tone?: Tone;
  /** A few more words, such as its time. */
  note?: string;
}

interface StatusMapProps {
  targets: readonly MapTarget[];
  selected?: string;
  /** Called with undefined when the selected target is chosen again. */
  onSelect?: (name: string | undefined) => void;
}

/** Up to this many targets are shown by name, if they fit in a few lines. Otherwise each is a square. */
export const MAX_NAMED = 24;
const NAMED_LINES = 4;

/** An estimate of a named target's width in pixels. */
const widthOf = ({ name }: MapTarget): number => Math.min(280, 7 * name.length + 90);

/** The squares shrink until they fit in about this height. */
const MAP_HEIGHT = 104;

const TONE_COLORS: Record<Tone, string> = {
  neutral: '--text-faint',
  info: '--accent',
  ok: '--ok',
  warn: '--warn',
  danger: '--danger',
  unknown: '--unknown',
};

const toneOf = ({ status, tone }: MapTarget): Tone => tone ?? STATUS_TONES[status as Status] ?? 'neutral';

/** Every target's status at a glance, for any number of targets. */
export function StatusMap(props: StatusMapProps): ReactNode {
  const { targets } = props;
  const frame = useRef<HTMLDivElement>(null);
  const { width } = useSize(frame);
  const areNamed =
    targets.length <= MAX_NAMED &&
    targets.reduce((sum, each) => sum + widthOf(each), 0) <= NAMED_LINES * width;
  return (
    <div ref={frame} className="status-map">
      {areNamed ? <NamedTargets {...props} /> : <Squares {...props} width={width} />}
    </div>
  );
}

/** How many targets have each status. It serves as the map's legend. */
export function StatusCounts({ targets }: { targets: readonly MapTarget[] }): ReactNode {
  const counts = new Map<string, { tone: Tone; count: number }>();
  for (const target of targets) {
    const entry = counts.get(target.status) ?? { tone: toneOf(target), count: 0 };
    counts.set(target.status, entry);
    entry.count++;
  }

  return (
    <ul className="status-counts" aria-label="Targets by status">
      {[...counts].sort(byStatus).map(([status, { tone, count }]) => (
        <li key={status} className={classes(`tone-${tone}`, status === 'queued' && 'queued')}>
          <strong>{formatCount(count)}</strong> {status}
        </li>
      ))}
    </ul>
  );
}

function NamedTargets({ targets, selected, onSelect }: StatusMapProps): ReactNode {
  return (
    <div className="named-targets" role="group" aria-label="Status of each target">
      {targets.map((target) => {
        const { name, status, note } = target;
        return (
          <button
            key={name}
            type="button"
            className={classes(`tone-${toneOf(target)}`, status === 'queued' && 'queued')}
            aria-label={`${name}: ${status}`}
            aria-pressed={onSelect && name === selected}
            disabled={!onSelect}
            onClick={() => onSelect?.(name === selected ? undefined : name)}
          >
            <span className="truncate">{name}</span>
            <span className="note">{status === 'ok' ? (note ?? status) : status}</span>
          </button>
        );
      })}
    </div>
  );
}

function Squares({ targets, selected, onSelect, width }: StatusMapProps & { width: number }): ReactNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const currentTheme = useStore(theme);
  const [pointed, setPointed] = useState<number>();
  const pitch = Math.max(3, Math.min(20, Math.floor(Math.sqrt((width * MAP_HEIGHT) / targets.length))));
  const perRow = Math.max(1, Math.floor(width / pitch));
  const height = width === 0 ? 0 : Math.ceil(targets.length / perRow) * pitch;
  const placeOf = (index: number): { left: number; top: number } => ({
    left: (index % perRow) * pitch,
    top: Math.floor(index / perRow) * pitch,
  });

  useLayoutEffect(
    () => draw(canvas.current!, targets, { pitch, perRow, width, height }),
    [targets, pitch, perRow, width, height, currentTheme],
  );

  const indexAt = ({ nativeEvent: { offsetX, offsetY } }: MouseEvent): number | undefined => {
    const index = Math.floor(offsetY / pitch) * perRow + Math.floor(offsetX / pitch);
    return offsetX < perRow * pitch && targets[index] ? index : undefined;
  };
  const choose = (index: number | undefined): void => {
    const name = targets[index ?? -1]?.name;
    if (name !== undefined) onSelect?.(name === selected ? undefined : name);
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -perRow, ArrowDown: perRow }[event.key];
    if (step)
      setPointed(pointed === undefined ? 0 : Math.max(0, Math.min(targets.length - 1, pointed + step)));
    else if (event.key === 'Enter' && !event.ctrlKey && !event.metaKey) choose(pointed);
    else return;
    event.preventDefault();
  };

  const target = targets[pointed ?? -1];
  const ringed = new Set([target ? pointed! : -1, targets.findIndex(({ name }) => name === selected)]);
  const size = pitch - gapOf(pitch);
  return (
    <div className="squares">
      <canvas
        ref={canvas}
        style={{ width, height }}
        role="application"
        tabIndex={0}
        aria-label="Status of each target. The arrow keys move among them."
        onMouseMove={(event) => setPointed(indexAt(event))}
        onMouseLeave={() => setPointed(undefined)}
        onBlur={() => setPointed(undefined)}
        onClick={(event) => choose(indexAt(event))}
        onKeyDown={onKeyDown}
      />
      {[...ringed].map(
        (index) =>
          index >= 0 && (
            <span key={index} className="ring" style={{ ...placeOf(index), width: size, height: size }} />
          ),
      )}
      <div aria-live="polite">
        {target && (
          <span
            className={classes('tip', placeOf(pointed!).left > width / 2 && 'leftward')}
            style={placeOf(pointed!)}
          >
            <strong>{target.name}</strong> {target.status} {target.note}
          </span>
        )}
      </div>
    </div>
  );
}

const gapOf = (pitch: number): number => (pitch >= 12 ? 2 : 1);

function draw(
  canvas: HTMLCanvasElement,
  targets: readonly MapTarget[],
  { pitch, perRow, width, height }: Record<'pitch' | 'perRow' | 'width' | 'height', number>,
): void {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext('2d')!;
  context.scale(devicePixelRatio, devicePixelRatio);
  const colors = new Map<string, string>();
  const size = pitch - gapOf(pitch);
  targets.forEach((target, index) => {
    const tone = toneOf(target);
    const token = target.status === 'queued' ? '--border' : TONE_COLORS[tone];
    if (!colors.has(token)) colors.set(token, colorOf(token));
    context.fillStyle = colors.get(token)!;
    // Good targets are paler, so that a failure stands out by its shade as well as by its hue.
    context.globalAlpha = tone === 'ok' ? 0.5 : 1;
    context.beginPath();
    context.roundRect((index % perRow) * pitch, Math.floor(index / perRow) * pitch, size, size, size / 6);
    context.fill();
  });
}

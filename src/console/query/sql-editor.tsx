import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  closeCompletion,
  insertBracket,
  type CompletionContext,
  type CompletionResult,
} from '@codemirror/autocomplete';
import { defaultKeymap, history, historyKeymap } from '@codemirror/commands';
import { keywordCompletionSource, PostgreSQL } from '@codemirror/lang-sql';
import { bracketMatching, syntaxTree } from '@codemirror/language';
import { setDiagnostics } from '@codemirror/lint';
import { EditorView, keymap, lineNumbers, placeholder as placeholderText } from '@codemirror/view';
import { useEffect, useEffectEvent, useLayoutEffect, useRef, type ReactNode } from 'react';
import { suggest, type CatalogTable } from './completion.js';
import { editorTheme } from './editor-theme.js';
import type { ErrorMark } from './errors.js';

/** Completion looks this far around the cursor for the names of tables. */
const CONTEXT_CHARACTERS = 5000;

const keywords = keywordCompletionSource(PostgreSQL);

interface SqlEditorProps {
  label: string;
  placeholder: string;
  value: string;
  marks: readonly ErrorMark[];
  autoFocus?: boolean;
  /** Called for each completion, so it should keep what it loads. */
  catalog: () => Promise<readonly CatalogTable[]>;
  onChange: (value: string) => void;
  onSelect?: (range: { from: number; to: number }) => void;
}

export default function SqlEditor({
  label,
  placeholder,
  value,
  marks,
  autoFocus,
  catalog,
  onChange,
  onSelect,
}: SqlEditorProps): ReactNode {
  const host = useRef<HTMLDivElement>(null);
  const editor = useRef<EditorView>(null);
  const loadCatalog = useEffectEvent(catalog);
  const report = useEffectEvent(({ state }: EditorView, hasChanged: boolean) => {
    if (hasChanged) onChange(state.doc.toString());
    onSelect?.({ from: state.selection.main.from, to: state.selection.main.to });
  });

  useLayoutEffect(() => {
    // In a shadow root CodeMirror adopts a style sheet. Elsewhere it adds a <style>, which the Content-Security-Policy forbids.
    const root = host.current!.shadowRoot ?? host.current!.attachShadow({ mode: 'open' });
    const view = new EditorView({
      parent: root,
      root,
      extensions: [
        PostgreSQL.language,
        editorTheme,
        lineNumbers(),
        history(),
        bracketMatching(),
        closeBrackets(),
        placeholderText(placeholder),
        autocompletion({
          icons: false,
          override: [(context) => completeName(context, loadCatalog), completeKeyword],
        }),
        keymap.of([
          // The view runs the query on this key, which here must add no line.
          { key: 'Mod-Enter', run: (target) => closeCompletion(target) || true },
          { key: 'Tab', run: acceptCompletion },
          ...closeBracketsKeymap,
          ...defaultKeymap,
          ...historyKeymap,
        ]),
        EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ 'aria-label': label }),
        EditorView.updateListener.of(
          (update) => (update.docChanged || update.selectionSet) && report(update.view, update.docChanged),
        ),
      ],
    });
    editor.current = view;
    if (autoFocus && document.activeElement === document.body) view.focus();
    return () => view.destroy();
  }, [label, placeholder, autoFocus]);

  useLayoutEffect(() => {
    const view = editor.current!;
    if (view.state.doc.toString() === value) return;
    const text = view.state.toText(value);
    view.dispatch({
      changes: { from: 0, to: view.state.doc.length, insert: text },
      selection: { anchor: text.length },
    });
  }, [value]);

  useEffect(() => {
    const view = editor.current!;
    const inRange = marks.filter(({ to }) => to <= view.state.doc.length);
    view.dispatch(
      setDiagnostics(
        view.state,
        inRange.map((mark) => ({ ...mark, severity: 'error' })),
      ),
    );
  }, [marks]);

  return <div ref={host} />;
}

/** Left to itself, Chrome keeps the color of the replaced text in an inline style, which the policy forbids too. */
function typeOverSelection({ inputType, data }: InputEvent, view: EditorView): boolean {
  // Only Chrome gives a shadow root this method.
  const chosen = (view.root as Partial<Document>).getSelection?.();
  if (inputType !== 'insertText' || !data || chosen?.type !== 'Range') return false;
  // The editor may not have heard of a new selection yet.
  if (view.state.selection.main.empty) {
    const anchor = view.posAtDOM(chosen.anchorNode!, chosen.anchorOffset);
    view.dispatch({ selection: { anchor, head: view.posAtDOM(chosen.focusNode!, chosen.focusOffset) } });
  }
  const { state } = view;
  view.dispatch(
    insertBracket(state, data) ??
      state.update(state.replaceSelection(data), { userEvent: 'input.type', scrollIntoView: true }),
  );
  return true;
}

const QUALIFIED = /(?:("[^"]+"|[\p{L}\d_$]+)\.)?([\p{L}\d_$]*)$/u;

function nameBefore({ state, pos }: CompletionContext): { qualifier?: string; word: string } | undefined {
  if (/String|Comment|Number|QuotedIdentifier/.test(syntaxTree(state).resolveInner(pos, -1).name))
    return undefined;
  const [, qualifier, word = ''] = QUALIFIED.exec(state.sliceDoc(Math.max(0, pos - 200), pos))!;
  return { qualifier, word };
}

async function completeName(
  context: CompletionContext,
  catalog: SqlEditorProps['catalog'],
): Promise<CompletionResult | null> {
  const { state, pos, explicit } = context;
  const name = nameBefore(context);
  if (!name || !(name.word || name.qualifier || explicit)) return null;
  const nearby = state.sliceDoc(Math.max(0, pos - CONTEXT_CHARACTERS), pos + CONTEXT_CHARACTERS);
  return {
    from: pos - name.word.length,
    options: suggest(await catalog(), nearby, name.qualifier),
    validFor: /^[\p{L}\d_$]+$/u,
  };
}

function completeKeyword(context: CompletionContext): ReturnType<typeof keywords> {
  const name = nameBefore(context);
  return name && !name.qualifier && (name.word.length > 1 || context.explicit) ? keywords(context) : null;
}

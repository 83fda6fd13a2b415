// Behind a transaction pooler, what a schema's transaction leaves in the session would meet the next schema. No scan
// sees into functions and triggers, so each transaction that may commit saves the settings first, and restores them last.
// A rollback restores them by itself.
import { REFUSE_HIDDEN_RESET } from './search-path.js';

const SAVED = 'pgfan.saved_settings';

/** What the pooler or its other clients have set, as pairs in an order in which it can be set again. */
export const SAVE_SETTINGS = `SELECT WHERE pg_catalog.set_config('${SAVED}', pg_catalog.array_cat(
  ARRAY(SELECT ARRAY[name, setting] FROM pg_catalog.pg_settings
    WHERE source OPERATOR(pg_catalog.=) 'session' AND NOT pg_catalog.starts_with(name, 'transaction_')),
  ARRAY[['session_authorization', pg_catalog.current_setting('session_authorization')],
    ['role', pg_catalog.current_setting('role')]])::pg_catalog.text, true) IS NULL`;

/** Must come just before the COMMIT. Deferred triggers fire first, while the schema's path and role still hold. */
export const RESTORE_SETTINGS = `DO $$ DECLARE saved pg_catalog.text; pair pg_catalog.text[]; BEGIN
  SET CONSTRAINTS ALL IMMEDIATE;
  saved := pg_catalog.current_setting('${SAVED}', true);
  SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; EXECUTE 'CLOSE ALL'; DISCARD TEMP; DISCARD SEQUENCES;
  IF saved OPERATOR(pg_catalog.<>) '' THEN
    FOREACH pair SLICE 1 IN ARRAY saved::pg_catalog.text[] LOOP
      PERFORM pg_catalog.set_config(pair[1], pair[2], false);
    END LOOP;
  END IF;
END $$`;

/** These two surround a RESET ALL, which would clear the saved settings but leaves a cursor alone. */
export const BEFORE_RESET_ALL = `DO $$ DECLARE kept pg_catalog.refcursor := '${SAVED}';
  saved pg_catalog.text := pg_catalog.current_setting('${SAVED}', true); BEGIN OPEN kept FOR SELECT saved; END $$`;
export const AFTER_RESET_ALL = `DO $$ DECLARE kept pg_catalog.refcursor := '${SAVED}'; saved pg_catalog.text; BEGIN
  FETCH kept INTO saved; CLOSE kept; PERFORM pg_catalog.set_config('${SAVED}', saved, true);
END $$`;

const STATELESS_BLOCKS = [REFUSE_HIDDEN_RESET, RESTORE_SETTINGS, AFTER_RESET_ALL];

/** Whether `sql` is one of pgfan's own DO blocks, whose words suggest session state although they leave none. */
export function isStatelessBlock(sql: string): boolean {
  return STATELESS_BLOCKS.includes(sql);
}

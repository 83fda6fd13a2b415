// Finds the schema that holds a target's history, or is to hold it.
import { dsnSettings } from '../../connection/startup-options.js';
import { SqlError, SqlState } from '../../errors.js';
import { parseSearchPath, quoteLiteral } from '../../sql/quote.js';
import type { Tenant } from '../once/applied-table.js';
import { settingOf } from '../plan/settings.js';
import type { QueryRequest } from '../request.js';
import type { Target } from '../targets/target.js';
import { HISTORY_TABLE, historyName, refuseNewerFormat, tenantIn, type Ask } from './history-table.js';

export interface Home {
  schema: string;
  schemaExists: boolean;
  /** The history table's OID, if there is one. */
  oid: string | undefined;
  /** Whom the table's comment is to name. */
  tenant: Tenant;
  /** Where another tool may have kept this target's history, the likeliest first. */
  foreignSchemas: string[];
}

interface FoundTable {
  schema: string;
  oid: string;
  comment: string | null;
  tenant: Tenant | undefined;
  writable: boolean;
}

interface Survey {
  role: string;
  /** The schemas that the target, its DSN or the request puts first. They need not exist. */
  given: string[];
  /** The schemas that exist on the default search_path. */
  path: string[];
  /** For those of `given`, `path` and `public` that exist, whether the role may create a table there. */
  mayCreateIn: Map<string, boolean>;
  tables: FoundTable[];
}

/** Entries of a search_path that can be no tenant's. */
const NO_TENANT = /^(?:|pg_catalog|pg_temp(?:_\d+)?|information_schema)$/;

const INVALID_SCHEMA_NAME = '3F000';

/** `askAsLogin` runs SQL under the login's own search_path. */
export async function findHome(
  ask: Ask,
  askAsLogin: Ask,
  target: Target,
  request: QueryRequest,
): Promise<Home> {
  const survey = await takeSurvey(askAsLogin, givenSchemas(target, request));
  const { given, mayCreateIn } = survey;
  const { schema, tenant } = given.length > 0 ? givenHome(survey) : await defaultHome(ask, survey);
  const table = survey.tables.find((found) => found.schema === schema);
  if (table) refuseNewerFormat(schema, table.comment);
  const schemaExists = mayCreateIn.has(schema);
  if (!schemaExists && target.schema !== undefined) throw missingSchema(schema);
  const others =
    tenant.kind === 'database' ? [...survey.path, 'public', 'supabase_migrations', 'drizzle'] : [];
  return { schema, schemaExists, oid: table?.oid, tenant, foreignSchemas: [...new Set([schema, ...others])] };
}

/**
 * Finds the usual home, where one table plainly is the target's, with half the catalog reads of `findHome`. On a new
 * backend those reads are most of a run that has nothing to do. The result serves only to read a history that has rows.
 */
export async function findUsualHome(
  ask: Ask,
  target: Target,
  request: QueryRequest,
): Promise<Home | undefined> {
  const [given, ...more] = givenSchemas(target, request);
  if (more.length > 0) return undefined;
  const [row, another] = await ask(
    `SELECT relnamespace::regnamespace, oid, has_table_privilege(oid, 'INSERT'),
      (SELECT description FROM pg_description WHERE objoid = c.oid AND classoid = c.tableoid AND objsubid = 0)
    FROM pg_class c WHERE relname = '${HISTORY_TABLE}'
    ${given ? `AND relnamespace = to_regnamespace(quote_ident(${given}))` : ''} LIMIT 2`,
  );
  const [quoted, oid, writable, comment = null] = row ?? [];
  const tenant = tenantIn(comment);
  if (!tenant || another || !(given || (tenant.kind === 'database' && writable === 't'))) return undefined;
  const schema = parseSearchPath(quoted!)[0]!;
  refuseNewerFormat(schema, comment);
  return { schema, schemaExists: true, oid: oid!, tenant, foreignSchemas: [schema] };
}

export function missingSchema(schema: string): SqlError {
  return new SqlError(INVALID_SCHEMA_NAME, `schema "${schema}" does not exist`, {
    hint: `It is this target's own schema, which holds ${HISTORY_TABLE}. Create it first.`,
  });
}

/** SQL for the first schema of a given search_path, and after "$user" for the next one too. */
function givenSchemas(target: Target, request: QueryRequest): string[] {
  if (target.schema !== undefined) return [quoteLiteral(target.schema)];
  const path = settingOf(request, 'search_path') ?? dsnSettings(target.conninfo).get('search_path') ?? '';
  const names = parseSearchPath(path).filter((name) => !NO_TENANT.test(name));
  const user = [settingOf(request, 'role'), settingOf(request, 'session_authorization')].find(
    (name) => name && name !== 'none',
  );
  return names
    .slice(0, names[0] === '$user' ? 2 : 1)
    .map((name) => (name !== '$user' ? quoteLiteral(name) : user ? quoteLiteral(user) : 'current_user'));
}

async function takeSurvey(askAsLogin: Ask, givenSql: string[]): Promise<Survey> {
  const given = `ARRAY[${givenSql.join(', ')}]::pg_catalog.name[]`;
  const near =
    givenSql.length > 0 ? given : `pg_catalog.array_append(pg_catalog.current_schemas(false), 'public')`;
  const rows = await askAsLogin(
    `SELECT 'given', pg_catalog.unnest(${given});
    SELECT 'path', pg_catalog.unnest(pg_catalog.current_schemas(false));
    SELECT 'schema', nspname, pg_catalog.has_schema_privilege(oid, 'CREATE')
    FROM pg_catalog.pg_namespace WHERE nspname OPERATOR(pg_catalog.=) ANY (${near});
    SET LOCAL search_path = pg_catalog, pg_temp;
    SELECT 'role', current_user;
    SELECT 'table', nspname, has_table_privilege(c.oid, 'INSERT'), c.oid,
      (SELECT description FROM pg_description WHERE (objoid, classoid, objsubid) = (c.oid, c.tableoid, 0))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = '${HISTORY_TABLE}' AND relkind IN ('r', 'p') AND relpersistence <> 't'
    ${givenSql.length > 0 ? `AND nspname = ANY (${given})` : ''}`,
  );
  const rowsOf = (kind: string): string[][] => rows.filter((row) => row[0] === kind) as string[][];
  const namesOf = (kind: string): string[] => rowsOf(kind).map((row) => row[1]!);
  return {
    role: namesOf('role')[0]!,
    given: namesOf('given'),
    path: namesOf('path').filter((name) => !NO_TENANT.test(name)),
    mayCreateIn: new Map(rowsOf('schema').map(([, name, may]) => [name!, may === 't'])),
    tables: rowsOf('table').map(([, schema, writable, oid, comment = null]) => ({
      schema: schema!,
      oid: oid!,
      comment,
      tenant: tenantIn(comment),
      writable: writable === 't',
    })),
  };
}

/** A "$user" schema counts only if it exists, and was not made after the next schema had got this role's history. */
function givenHome({ given, mayCreateIn, tables }: Survey): Pick<Home, 'schema' | 'tenant'> {
  const [first, second] = given as [string, string?];
  const tableIn = (schema: string): FoundTable | undefined => tables.find((table) => table.schema === schema);
  const skipsUser =
    second !== undefined && !tableIn(first) && (!mayCreateIn.has(first) || tableIn(second)?.writable);
  return { schema: skipsUser ? second : first, tenant: { kind: 'schema' } };
}

/** A default search_path can change, so a table whose comment names the role or the database counts wherever it is. */
async function defaultHome(ask: Ask, survey: Survey): Promise<Pick<Home, 'schema' | 'tenant'>> {
  const { role, path, tables, mayCreateIn } = survey;
  const [current = 'public'] = path;
  const near = [...path, 'public'].flatMap((schema) => tables.find((table) => table.schema === schema) ?? []);
  const pick = (matches: (table: FoundTable) => boolean): FoundTable | undefined =>
    near.find(matches) ?? theOnly(tables.filter(matches));
  const ofRole = pick(({ tenant }) => tenant?.kind === 'role' && tenant.role === role);
  if (ofRole) return { schema: ofRole.schema, tenant: ofRole.tenant! };

  const shared =
    pick(({ tenant }) => tenant?.kind === 'database') ??
    near.find(({ schema, tenant }) => schema === current || schema === 'public' || !tenant);
  const unnamed = tables.filter(({ tenant, writable }) => !tenant && writable);
  if (!shared && unnamed.length > 0) throw unclearHistory(unnamed);
  const isRoles =
    !shared?.writable &&
    current !== 'public' &&
    mayCreateIn.get(current) &&
    (current === role || (await roleHasOwnPath(ask)));
  if (isRoles) return { schema: current, tenant: { kind: 'role', role } };
  return { schema: shared?.schema ?? current, tenant: { kind: 'database' } };
}

function theOnly(tables: FoundTable[]): FoundTable | undefined {
  if (tables.length > 1) throw unclearHistory(tables);
  return tables[0];
}

function unclearHistory(tables: FoundTable[]): SqlError {
  const names = tables.slice(0, 5).map(({ schema }) => historyName(schema));
  return new SqlError(
    SqlState.notStarted,
    `cannot tell whether this target's history is ${names.join(' or ')}`,
    {
      hint: 'Give the connection a search_path in its DSN that starts with the right schema.',
    },
  );
}

async function roleHasOwnPath(ask: Ask): Promise<boolean> {
  const rows = await ask(
    `SELECT FROM pg_db_role_setting JOIN pg_roles r ON r.oid = setrole, unnest(setconfig) setting
    WHERE rolname = session_user AND starts_with(setting, 'search_path=')
    AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))`,
  );
  return rows.length > 0;
}

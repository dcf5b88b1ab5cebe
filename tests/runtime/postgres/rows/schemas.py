"""Schemas that are hard to fill, each of one kind. The value is what must then hold of the rows."""

FOREIGN_KEYS = {
    "composite": (
        """CREATE TABLE regions (country char(2), code text, PRIMARY KEY (country, code));
        CREATE TABLE shops (id serial PRIMARY KEY, country char(2) NOT NULL, code text NOT NULL,
            FOREIGN KEY (country, code) REFERENCES regions MATCH FULL)""",
        "SELECT count(DISTINCT code) > 100 FROM shops",
    ),
    "of one tenant": (
        """CREATE TABLE tenants (id uuid PRIMARY KEY);
        CREATE TABLE buyers (tenant uuid REFERENCES tenants, id int, PRIMARY KEY (tenant, id));
        CREATE TABLE goods (tenant uuid REFERENCES tenants, id int, PRIMARY KEY (tenant, id),
            parent int, FOREIGN KEY (tenant, parent) REFERENCES goods);
        CREATE TABLE sales (id bigserial PRIMARY KEY, tenant uuid NOT NULL REFERENCES tenants,
            buyer int NOT NULL, good int NOT NULL, gift int,
            FOREIGN KEY (tenant, buyer) REFERENCES buyers,
            FOREIGN KEY (tenant, good) REFERENCES goods,
            FOREIGN KEY (tenant, gift) REFERENCES goods)""",
        "SELECT max(id) = count(*) AND (SELECT count(parent) > 100 FROM goods) FROM sales",
    ),
    "in a circle": (
        """CREATE TABLE teams (id serial PRIMARY KEY, captain int NOT NULL UNIQUE, coach int);
        CREATE TABLE players (id serial PRIMARY KEY, team int NOT NULL REFERENCES teams);
        ALTER TABLE teams ADD FOREIGN KEY (captain) REFERENCES players,
            ADD FOREIGN KEY (coach) REFERENCES players, ADD CHECK (coach <> captain);
        CREATE TABLE a_fans (team int NOT NULL REFERENCES teams)""",
        "SELECT count(coach) > count(*) / 2 FROM teams",
    ),
    "in a circle of uuids": (
        """CREATE TABLE pages (id uuid PRIMARY KEY, latest uuid NOT NULL);
        CREATE TABLE drafts (id uuid PRIMARY KEY, page uuid NOT NULL REFERENCES pages);
        ALTER TABLE pages ADD FOREIGN KEY (latest) REFERENCES drafts INITIALLY DEFERRED""",
        "SELECT count(DISTINCT latest) > 100 FROM pages",
    ),
    "to the same table": (
        """CREATE TABLE posts (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            parent int REFERENCES posts CHECK (parent <> id), root int NOT NULL REFERENCES posts,
            previous int UNIQUE REFERENCES posts)""",
        """SELECT bool_and(parent < id AND root <= id AND previous < id)
            AND count(parent) > count(*) / 2
            AND count(previous) > count(*) / 2 FROM posts""",
    ),
    "to the same table, twice": (
        """CREATE TABLE parts (id uuid PRIMARY KEY, a uuid REFERENCES parts,
            b uuid REFERENCES parts, number int UNIQUE, c int UNIQUE REFERENCES parts (number))""",
        "SELECT bool_and(a < id AND b < id AND c < number) AND count(b) > 100 FROM parts",
    ),
    "one to one, and many to many": (
        """CREATE TABLE people (id bigserial PRIMARY KEY, name text NOT NULL UNIQUE);
        CREATE TABLE cards (person bigint PRIMARY KEY REFERENCES people);
        CREATE TABLE notes (about text NOT NULL REFERENCES people (name));
        CREATE TABLE follows (who bigint REFERENCES people, whom bigint REFERENCES people,
            PRIMARY KEY (who, whom), CHECK (who <> whom))""",
        "SELECT count(DISTINCT who) < count(*) * 0.7 FROM follows",
    ),
    "to longer text": (
        """CREATE TABLE units (code text PRIMARY KEY);
        CREATE TABLE weights (code varchar(30) PRIMARY KEY REFERENCES units);
        CREATE TABLE parcels (unit char(3) NOT NULL REFERENCES weights)""",
        "SELECT count(DISTINCT unit) > 100 FROM parcels",
    ),
    "to one of several": (
        """CREATE TABLE a (id serial PRIMARY KEY);
        CREATE TABLE likes (a int REFERENCES a, b int REFERENCES a, c int REFERENCES a,
            d int REFERENCES a, CHECK (num_nonnulls(a, b, c, d) = 1))""",
        "SELECT least(count(a), count(b), count(c), count(d)) > 100 FROM likes",
    ),
}

INDEXES = {
    "unique": (
        """CREATE TABLE t (id smallserial PRIMARY KEY, email varchar(254) NOT NULL,
            name varchar(30) NOT NULL UNIQUE, code char(3) NOT NULL UNIQUE, day date UNIQUE,
            at timestamptz UNIQUE, amount numeric(8, 2) UNIQUE, gone boolean NOT NULL,
            status text UNIQUE, place int UNIQUE DEFERRABLE);
        CREATE UNIQUE INDEX ON t (lower(email)) WHERE NOT gone""",
        "SELECT bool_and(email LIKE '%@%') FROM t",
    ),
    "on expressions": (
        """CREATE TABLE t (data jsonb NOT NULL, digits text NOT NULL, body text NOT NULL);
        CREATE UNIQUE INDEX ON t ((data ->> 'sku')); CREATE INDEX ON t (((data ->> 'size')::int));
        CREATE INDEX ON t ((digits::bigint));
        CREATE INDEX ON t USING gin (to_tsvector('english', body))""",
        "SELECT count(DISTINCT data ->> 'sku') = count(*) FROM t",
    ),
    "exclusion": (
        """CREATE EXTENSION btree_gist; CREATE TABLE rooms (id serial PRIMARY KEY);
        CREATE TABLE stays (room int NOT NULL REFERENCES rooms, nights daterange NOT NULL,
            EXCLUDE USING gist (room WITH =, nights WITH &&));
        CREATE TABLE talks (room int NOT NULL REFERENCES rooms, starts timestamptz NOT NULL,
            ends timestamptz NOT NULL,
            EXCLUDE USING gist (room WITH =, tstzrange(starts, ends) WITH &&))""",
        "SELECT bool_and(NOT isempty(nights)) FROM stays",
    ),
}

TYPES = {
    "built in": (
        """CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
        CREATE TYPE mood AS ENUM ('it''s fine', 'sad'); CREATE TYPE spot AS (x int, label text);
        CREATE TABLE t (a smallint, b real, c float8, d numeric, e numeric(2, 2), f money,
            g varchar(1), h bytea, i date, j time, k timetz, l timestamp(0), m interval, n uuid,
            o json, p jsonb, q inet, r cidr, s macaddr, t bit(4), u varbit, v tsvector, w point,
            x int4range, y tstzrange, z xml, aa citext, ab hstore, ac ltree, ad mood, ae mood[],
            af text[], ag int[], ah uuid[], ai varchar(5)[], aj spot, ak boolean, al jsonb[],
            am numeric(4), an timestamptz[], ao name, ap numeric(30, 10))""",
        "SELECT count(*) > 0 FROM t AS whole WHERE whole IS NOT NULL",
    ),
    "domains": (
        r"""CREATE DOMAIN year AS int CHECK (VALUE >= 1901 AND VALUE <= 2155);
        CREATE DOMAIN recent AS year NOT NULL CHECK (VALUE > 2100);
        CREATE DOMAIN postcode AS varchar(10) CHECK (VALUE ~ '^\d{5}(-\d{4})?$');
        CREATE TABLE t (made year, sold recent, sent_to postcode UNIQUE,
            history year[] NOT NULL)""",
        "SELECT count(DISTINCT sold) > 20 AND count(made) > 100 AND count(sent_to) > 100 FROM t",
    ),
    "generated": (
        """CREATE TABLE t (price numeric(6, 2) NOT NULL, quantity int NOT NULL, name text,
            total numeric GENERATED ALWAYS AS (price * quantity) STORED CHECK (total < 5000),
            folded text GENERATED ALWAYS AS (upper(name)) STORED NOT NULL UNIQUE, data jsonb,
            size int GENERATED ALWAYS AS ((data ->> 'size')::int) STORED)""",
        "SELECT count(size) > 100 FROM t",
    ),
    "odd names": (
        """CREATE SCHEMA "Other One";
        CREATE TABLE "Other One"."user; 100%" ("Id" serial PRIMARY KEY,
            "order" int CHECK ("order" < 0), n text,
            "a""b's" text CHECK ("a""b's" IN ('%s', '''')));
        CREATE TABLE made (link int REFERENCES "Other One"."user; 100%", parent int, i int UNIQUE,
            text text CHECK (text <> ''), FOREIGN KEY (parent) REFERENCES made (i))""",
        "SELECT count(link) > 100 AND count(parent) > 100 FROM made",
    ),
}

PARTITIONS = {
    "by range": (
        """CREATE TABLE users (id serial PRIMARY KEY);
        CREATE TABLE events (id bigserial, at timestamptz, user_id int NOT NULL REFERENCES users,
            PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
        CREATE TABLE e1 PARTITION OF events FOR VALUES FROM ('2019-01-01') TO ('2019-02-01');
        CREATE TABLE e2 PARTITION OF events FOR VALUES FROM ('2019-02-01') TO ('2019-03-01');
        CREATE TABLE e3 PARTITION OF events DEFAULT; CREATE INDEX ON events (user_id);
        CREATE TABLE marks (id bigint NOT NULL, at timestamptz NOT NULL,
            FOREIGN KEY (id, at) REFERENCES events)""",
        "SELECT least((SELECT count(*) FROM e1), (SELECT count(*) FROM e2)) > 100",
    ),
    "by list, and then by hash": (
        """CREATE TABLE t (id uuid, region text NOT NULL) PARTITION BY LIST (region);
        CREATE TABLE north PARTITION OF t FOR VALUES IN ('no', 'se');
        CREATE TABLE south PARTITION OF t FOR VALUES IN ('it') PARTITION BY HASH (id);
        CREATE TABLE s0 PARTITION OF south FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE s1 PARTITION OF south FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
        "SELECT count(DISTINCT tableoid) = 3 FROM t",
    ),
}

# Each is one table's columns, and what must vary among its rows.
CHECKS = {
    "x int NOT NULL CHECK (x BETWEEN 2000 AND 2010)": "x",
    "x int CHECK (x IN (1500, 3000, 70000))": "x",
    "x bigint NOT NULL UNIQUE CHECK (x >= 10000000000)": "x",
    "x int NOT NULL CHECK (x < -5)": "x",
    "x int NOT NULL CHECK (x % 250 = 0)": "x",
    "x float8 NOT NULL CHECK (x > 0 AND x < 1)": "x",
    "x numeric(5, 4) NOT NULL CHECK (x >= 0 AND x <= 0.25)": "x",
    "x varchar(20) NOT NULL DEFAULT 'new' CHECK (x IN ('new', 'paid', 'sent'))": "x",
    "x text NOT NULL CHECK (x = ANY ('{red,\"dark blue\"}'))": "x",
    "x text NOT NULL UNIQUE CHECK (length(x) BETWEEN 3 AND 12)": "x",
    "x text NOT NULL CHECK (char_length(x) >= 300)": "x",
    "x text NOT NULL CHECK (length(x) = 2 AND x = upper(x))": "x",
    "x text NOT NULL CHECK (btrim(x) <> '' AND x = lower(x))": "x",
    r"x text NOT NULL UNIQUE CHECK (x ~ '^[A-Z]{3}-\d{4}$')": "x",
    r"x text NOT NULL UNIQUE CHECK (x ~* '^[^@\s]+@[^@\s]+\.[a-z]{2,}$')": "x",
    "x text NOT NULL CHECK (x ~ '^#[[:xdigit:]]{6}$')": "x",
    "x text NOT NULL UNIQUE CHECK (x ~ '^[a-z0-9]+(-[a-z0-9]+)*$' AND length(x) <= 10)": "x",
    "x text NOT NULL CHECK (x LIKE 'https://%')": "x",
    "x text NOT NULL CHECK (x SIMILAR TO '[0-9]{3}-[0-9]+')": "x",
    "x text NOT NULL CHECK (position('@' IN x) > 1)": "x",
    "x date NOT NULL CHECK (x < current_date - interval '18 years')": "x",
    "x timestamptz NOT NULL CHECK (x > now())": "x",
    "x jsonb NOT NULL CHECK (jsonb_typeof(x) = 'array')": "x",
    "x jsonb NOT NULL CHECK (x ?& ARRAY['a', 'b'])": "x",
    "x bytea NOT NULL CHECK (octet_length(x) = 32)": "x",
    "x text[] NOT NULL CHECK (x <@ ARRAY['read', 'write'] AND cardinality(x) > 0)": "x",
    "x int[] NOT NULL CHECK (cardinality(x) = 7)": "x",
    "x interval NOT NULL CHECK (x BETWEEN '5 minutes' AND '10 minutes')": "x",
    "x time NOT NULL, y time NOT NULL, CHECK (x < y AND x >= '08:00')": "x",
    "y date NOT NULL, x date NOT NULL, CHECK (x < y)": "x",
    "x timestamptz NOT NULL, y timestamptz NOT NULL, CHECK (y > x AND y - x <= '2 hours')": "y",
    "a int NOT NULL, b int NOT NULL, c int NOT NULL, CHECK (a < b AND b < c)": "c",
    "a int NOT NULL, b numeric(8, 2) NOT NULL, x numeric NOT NULL, CHECK (x = a * b)": "x",
    "a text, b text, CHECK ((a IS NULL) <> (b IS NULL))": "(a IS NULL)",
    """kind text NOT NULL, card text, iban text, CHECK (kind = 'card' AND card IS NOT NULL
        AND iban IS NULL OR kind = 'bank' AND iban IS NOT NULL AND card IS NULL)""": "kind",
    """status text NOT NULL CHECK (status IN ('new', 'done')), done_at timestamptz,
        CHECK ((status = 'done') = (done_at IS NOT NULL))""": "status",
}

ALL = FOREIGN_KEYS | INDEXES | TYPES | PARTITIONS
ALL |= {
    columns: (f"CREATE TABLE t ({columns})", f"SELECT count(DISTINCT {varied}) > 1 FROM t")
    for columns, varied in CHECKS.items()
}

"""Questions in seven languages that are not written in Latin letters.

The sentences are chosen so that no word changes its form with a name or a number.
"""

# ruff: noqa: RUF001

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import product

from pytest_shiftedx.grading.answer_kinds import Kind
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.quality.case import Question

# A number in the digits of any script. It may touch letters, since some scripts have no spaces.
ANY_DIGITS = Kind(
    re.compile(r"(?<![\d.])-?(?:\d{1,3}(?:[, ]\d{3})++|\d++)(?:\.\d++)?"),
    lambda text: Decimal(re.sub("[, ]", "", text)),
)


@dataclass(frozen=True)
class Language:
    """The parts of a full name in the order in which they are written, and the sentences of both families."""

    name_parts: tuple[str, str]
    name_gap: str
    lives: str
    swap: str
    who: str
    holds: str
    arrives: str
    leaves: str
    moves: str
    doubles: str
    how_much: str

    @cached_property
    def names(self) -> list[str]:
        return [self.name_gap.join(parts) for parts in product(*map(str.split, self.name_parts))]

    @cached_property
    def name_kind(self) -> Kind:
        first, second = ("|".join(part.split()) for part in self.name_parts)
        return Kind(re.compile(f"(?:{first}) ?(?:{second})"), lambda text: text.replace(" ", ""))


LANGUAGES = (
    Language(
        (
            "Иван Олег Павел Борис Денис Антон Игорь Роман Максим Сергей",
            "Орлов Волков Зайцев Козлов Попов Белов Громов Титов Лебедев Морозов",
        ),
        " ",
        lives="{name} живёт в комнате {a}.",
        swap="Затем жильцы комнат {a} и {b} меняются местами.",
        who="Кто сейчас живёт в комнате {a}? Напишите имя и фамилию, как в тексте.",
        holds="На складе {a} лежит {n} кг риса.",
        arrives="Затем на склад {a} привезли {n} кг.",
        leaves="Затем со склада {a} вывезли {n} кг.",
        moves="Затем со склада {a} на склад {b} перевезли {n} кг.",
        doubles="Затем запас на складе {a} удвоился.",
        how_much="Сколько килограммов риса теперь на складе {a}? Ответьте цифрами.",
    ),
    Language(
        ("王 李 张 刘 陈 杨 黄 赵 周 吴", "志强 秀英 建国 丽华 文博 晓明 雅婷 俊杰 海燕 子涵"),
        "",
        lives="{name}住在{a}号房间。",
        swap="然后，{a}号和{b}号房间的住户互换了房间。",
        who="现在谁住在{a}号房间？请照原文写出全名。",
        holds="{a}仓库有{n}公斤大米。",
        arrives="然后，{a}仓库运进了{n}公斤。",
        leaves="然后，{a}仓库运出了{n}公斤。",
        moves="然后，从{a}仓库运了{n}公斤到{b}仓库。",
        doubles="然后，{a}仓库的存量变成了此前的两倍。",
        how_much="现在{a}仓库有多少公斤大米？请用阿拉伯数字回答。",
    ),
    Language(
        (
            "佐藤 鈴木 高橋 田中 伊藤 渡辺 山本 中村 小林 加藤",
            "さくら ひろし ゆうこ たけし あかり けんじ まゆみ しょうた なおき ちひろ",
        ),
        "",
        lives="{name}は{a}号室に住んでいます。",
        swap="その後、{a}号室と{b}号室の住人が部屋を交換しました。",
        who="今、{a}号室に住んでいるのは誰ですか。本文のとおりにフルネームで答えてください。",
        holds="倉庫{a}には米が{n}キロあります。",
        arrives="その後、倉庫{a}に{n}キロ入荷しました。",
        leaves="その後、倉庫{a}から{n}キロ出荷しました。",
        moves="その後、倉庫{a}から倉庫{b}へ{n}キロ移しました。",
        doubles="その後、倉庫{a}の在庫が二倍になりました。",
        how_much="今、倉庫{a}には米が何キロありますか。算用数字で答えてください。",
    ),
    Language(
        ("김 이 박 최 정 강 조 윤 장 임", "민준 서연 지훈 하은 도현 수빈 예진 현우 지아 태양"),
        "",
        lives="{name} 씨는 {a}호에 삽니다.",
        swap="그다음 {a}호와 {b}호에 사는 사람이 서로 방을 바꿨습니다.",
        who="지금 {a}호에 사는 사람은 누구입니까? 성과 이름을 본문 그대로 쓰세요.",
        holds="{a} 창고에 쌀이 {n}킬로그램 있습니다.",
        arrives="그다음 {a} 창고에 {n}킬로그램이 들어왔습니다.",
        leaves="그다음 {a} 창고에서 {n}킬로그램이 나갔습니다.",
        moves="그다음 {a} 창고에서 {b} 창고로 {n}킬로그램을 옮겼습니다.",
        doubles="그다음 {a} 창고의 재고가 두 배가 되었습니다.",
        how_much="지금 {a} 창고에 쌀이 몇 킬로그램 있습니까? 숫자로 답하세요.",
    ),
    Language(
        (
            "خالد سمير يوسف طارق كريم ماجد نبيل فارس زياد عادل",
            "النجار الحداد الخطيب المصري الشامي العطار الصباغ الحلبي التميمي البغدادي",
        ),
        " ",
        lives="يسكن {name} في الغرفة {a}.",
        swap="ثم تبادل ساكنا الغرفتين {a} و{b} غرفتيهما.",
        who="من يسكن الآن في الغرفة {a}؟ اكتب الاسم الكامل كما ورد في النص.",
        holds="في المخزن {a} يوجد {n} كغ من الأرز.",
        arrives="ثم أضيف {n} كغ إلى المخزن {a}.",
        leaves="ثم أخرج العمال {n} كغ من المخزن {a}.",
        moves="ثم نقل العمال {n} كغ من المخزن {a} إلى المخزن {b}.",
        doubles="ثم أصبحت الكمية في المخزن {a} ضعف ما كانت عليه.",
        how_much="كم كيلوغراما من الأرز في المخزن {a} الآن؟ أجب بالأرقام.",
    ),
    Language(
        (
            "राहुल अमित विजय सुरेश मोहन दीपक अर्जुन रोहित संजय मनोज",
            "शर्मा वर्मा गुप्ता यादव जोशी मेहता पटेल मिश्रा चौहान कपूर",
        ),
        " ",
        lives="{name} कमरा नंबर {a} में रहता है।",
        swap="फिर कमरा नंबर {a} और {b} में रहने वालों ने आपस में कमरे बदल लिए।",
        who="अब कमरा नंबर {a} में कौन रहता है? पूरा नाम वैसे ही लिखिए जैसे ऊपर लिखा है।",
        holds="गोदाम {a} में {n} किलो चावल है।",
        arrives="फिर गोदाम {a} में {n} किलो और आया।",
        leaves="फिर गोदाम {a} से {n} किलो निकाला गया।",
        moves="फिर गोदाम {a} से {n} किलो गोदाम {b} में भेजा गया।",
        doubles="फिर गोदाम {a} का चावल दोगुना हो गया।",
        how_much="अब गोदाम {a} में कितने किलो चावल है? उत्तर अंकों में दीजिए।",
    ),
    Language(
        (
            "Νίκος Γιώργος Κώστας Πέτρος Μάριος Σπύρος Θάνος Μιχάλης Ανδρέας Στέλιος",
            "Παππάς Βλάχος Μακρής Ράπτης Σαμαράς Γαλάνης Λιάκος Δούκας Καλογεράς Ζαφείρης",
        ),
        " ",
        lives="Ο {name} μένει στο δωμάτιο {a}.",
        swap="Μετά οι ένοικοι των δωματίων {a} και {b} αλλάζουν δωμάτια μεταξύ τους.",
        who="Ποιος μένει τώρα στο δωμάτιο {a}; Γράψτε το ονοματεπώνυμο όπως στο κείμενο.",
        holds="Η αποθήκη {a} έχει {n} κιλά ρύζι.",
        arrives="Μετά ήρθαν {n} κιλά στην αποθήκη {a}.",
        leaves="Μετά έφυγαν {n} κιλά από την αποθήκη {a}.",
        moves="Μετά μεταφέρθηκαν {n} κιλά από την αποθήκη {a} στην αποθήκη {b}.",
        doubles="Μετά το απόθεμα της αποθήκης {a} διπλασιάστηκε.",
        how_much="Πόσα κιλά ρύζι έχει τώρα η αποθήκη {a}; Απαντήστε με ψηφία.",
    ),
)


def reading(dice: Dice, level: int) -> Question:
    """Ask who lives in a room, from level 3 after swaps. The answer is a name in the language's script."""
    language, (people, swaps) = dice.pick(LANGUAGES), ((2, 0), (5, 0), (4, 2), (6, 8), (9, 24))[level - 1]
    numbers = dice.sample(range(101, 1000), people)
    rooms = dict(zip(numbers, dice.sample(language.names, people), strict=True))
    lines = [language.lives.format(name=name, a=room) for room, name in rooms.items()]
    moves = Counter[str]()
    for _ in range(swaps):
        a, b = dice.sample(numbers, 2)
        rooms[a], rooms[b] = rooms[b], rooms[a]
        moves.update([rooms[a], rooms[b]])
        lines.append(language.swap.format(a=a, b=b))
    asked = max(dice.shuffled(numbers), key=lambda room: moves[rooms[room]])
    return Question("\n".join([*lines, language.who.format(a=asked)]), rooms[asked], language.name_kind)


def sums(dice: Dice, level: int) -> Question:
    """Ask how much rice a store holds after deliveries, and from level 4 after moves and doublings."""
    language, (stores, events) = dice.pick(LANGUAGES), ((1, 1), (1, 2), (1, 4), (2, 8), (3, 24))[level - 1]
    names = "ABC"[:stores]
    stock = {store: dice.between(200, 899) for store in names}
    lines = [language.holds.format(a=store, n=amount) for store, amount in stock.items()]
    kinds = [language.arrives, language.leaves]
    if level > 3:
        kinds += [language.moves, language.moves, language.doubles]
    for _ in range(events):
        a, *others = dice.shuffled(names)
        amount, b = dice.between(2, 20 if level < 3 else 99), "".join(others[:1])
        event = dice.pick(kinds) if stock[a] > 150 else language.arrives
        stock[a] += {language.arrives: amount, language.doubles: stock[a]}.get(event, -amount)
        if event == language.moves:
            stock[b] += amount
        lines.append(event.format(a=a, b=b, n=amount))
    asked = dice.pick(names)
    return Question("\n".join([*lines, language.how_much.format(a=asked)]), stock[asked], ANY_DIGITS)
